// A convolution as one matrix product for each place in the kernel.

#include "kernels/host/fast_convolution.hpp"
#include "kernels/host/float_rows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/host/taps.cpp"
#include <hwy/foreach_target.h>

#include "kernels/host/panels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace dalle::host::HWY_NAMESPACE {
namespace {

/// Output pixels that a thread takes at once. Their inputs and sums stay in the second-level cache.
constexpr int64_t kPixels = 96;

/// Copies what each of these output pixels sees through one tap.
void gather_tap(const ops::Convolution& op, int64_t tap, int64_t first, int64_t count, float* rows,
                int64_t stride) {
  const ops::ConvolutionShape& shape = op.shape;
  const int64_t out_width = shape.out_width();
  const int64_t out_height = shape.out_height();
  for (int64_t pixel = first; pixel < first + count; ++pixel, rows += stride) {
    const int64_t line = pixel / out_width;
    const int64_t y = line % out_height * shape.stride + tap / shape.kernel - shape.padding;
    const int64_t x = pixel % out_width * shape.stride + tap % shape.kernel - shape.padding;
    if (y >= 0 && y < shape.height && x >= 0 && x < shape.width) {
      std::copy_n(row_of(op.in, (line / out_height * shape.height + y) * shape.width + x), shape.in_channels,
                  rows);
    } else {
      std::fill_n(rows, shape.in_channels, 0.0F);
    }
  }
}

/// `panels` has the weight's rows transposed, kPanel at a time.
void convolve_pixels(const ops::Convolution& op, float* panels, const float* bias, int64_t first,
                     int64_t count) {
  const int64_t taps = op.shape.kernel * op.shape.kernel;
  const int64_t depth = op.shape.in_channels;
  const int64_t channels = op.shape.out_channels;
  // Rows an odd number of cache lines apart do not compete for cache sets.
  const int64_t in_stride = depth | kPanel;
  const int64_t sum_stride = channels | kPanel;
  const Scratch inputs(count * in_stride);
  const Scratch sums(count * sum_stride);
  for (int64_t tap = 0; tap < taps; ++tap) {
    gather_tap(op, tap, first, count, inputs.data(), in_stride);
    multiply_panels({inputs.data(), in_stride, 1},
                    {panels + tap * kPanel, taps * kPanel, kPanel * op.weight.cols()},
                    {sums.data(), sum_stride}, count, channels / kPanel, depth, tap > 0);
  }
  const Floats floor = relu_floor(op.relu);
  for (int64_t pixel = 0; pixel < count; ++pixel) {
    float* out = row_of(op.out, first + pixel);
    for_each_vector(channels, [&](auto at) DALLE_LANES {
      const Floats sum = at.load(sums.data() + pixel * sum_stride) + at.load(bias);
      at.store(at_least(op.accumulate ? sum + at.load(out) : sum, floor), out);
    });
  }
}

void by_taps(const ops::Convolution& op) {
  const int64_t filter = op.weight.cols();
  const VectorOr bias(op.bias, op.shape.out_channels, 0);
  const Scratch panels(op.weight.size());
  parallel_ranges(op.weight.rows() / kPanel, kPanel * filter, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin * kPanel; row < end * kPanel; row += kPanel)
      transpose(row_of(op.weight, row), filter, panels.data() + row * filter, kPanel, kPanel, filter);
  });
  parallel_ranges(op.out.rows(), filter, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t first = begin; first < end; first += kPixels)
      convolve_pixels(op, panels.data(), bias.data(), first, std::min(kPixels, end - first));
  });
}

}  // namespace
}  // namespace dalle::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dalle::host {

HWY_EXPORT(by_taps);
void convolve_by_taps(const ops::Convolution& op) { HWY_DYNAMIC_DISPATCH(by_taps)(op); }

}  // namespace dalle::host
#endif
