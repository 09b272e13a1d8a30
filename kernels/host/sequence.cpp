#include <numeric>
#include <vector>

#include "kernels/host/compute.hpp"
#include "kernels/host/float_rows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/host/sequence.cpp"
#include <hwy/foreach_target.h>

#include "kernels/host/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace dalle::host::HWY_NAMESPACE {
namespace {

/// The rows of a sample that count, out of `length`.
int64_t length_of(const Tensor& lengths, int64_t sample, int64_t length) {
  return lengths ? lengths.data<int32_t>()[sample] : length;
}

void mean_rows(const ops::MeanRows& op) {
  const int64_t cols = op.x.cols();
  const int64_t length = op.x.rows() / op.out.rows();
  parallel_ranges(op.out.rows(), length * cols, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t sample = begin; sample < end; ++sample) {
      const int64_t count = length_of(op.lengths, sample, length);
      float* out = row_of(op.out, sample);
      std::fill_n(out, cols, 0.0F);
      for (int64_t row = 0; row < count; ++row) add_floats(row_of(op.x, sample * length + row), out, cols);
      scale_row(out, 1 / static_cast<float>(count), out, cols);
    }
  });
}

void mean_rows_backward(const ops::MeanRowsBackward& op) {
  const int64_t cols = op.d_x.cols();
  const int64_t length = op.d_x.rows() / op.d_out.rows();
  parallel_ranges(op.d_x.rows(), cols, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t count = length_of(op.lengths, row / length, length);
      if (row % length < count) {
        scale_row(row_of(op.d_out, row / length), 1 / static_cast<float>(count), row_of(op.d_x, row), cols);
      } else {
        std::fill_n(row_of(op.d_x, row), cols, 0.0F);
      }
    }
  });
}

void divide_by_maximum(const ops::DivideByMaximum& op) {
  const int64_t cols = op.x.cols();
  parallel_ranges(op.x.rows(), cols, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const float* x = row_of(op.x, row);
      float* out = row_of(op.out, row);
      Floats largest = splat(-kInfinity);
      for_each_vector(
          cols, [&](auto at) DALLE_LANES { largest = larger(largest, at.inside(at.load(x), -kInfinity)); });
      const float maximum = hn::AllFalse(kFloats, hn::IsNaN(largest)) ? max_of(largest) : NAN;
      op.maxima.data<float>()[row] = maximum;
      for_each_vector(cols, [&](auto at) DALLE_LANES { at.store(at.load(x) / splat(maximum), out); });
    }
  });
}

void divide_by_maximum_backward(const ops::DivideByMaximumBackward& op) {
  parallel_ranges(op.d_x.rows(), op.d_x.cols(), [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const float* d_out = row_of(op.d_out, row);
      float* d_x = row_of(op.d_x, row);
      const Floats maximum = splat(op.maxima.data<float>()[row]);
      for_each_vector(op.d_x.cols(), [&](auto at) DALLE_LANES { at.store(at.load(d_out) / maximum, d_x); });
    }
  });
}

float value_of(const ops::VectorLength& length) {
  if (!length.log_scale) return length.fixed;
  return length.fixed * std::exp(std::min(*length.log_scale.data<float>(), length.max_log_scale));
}

void normalize(const ops::Normalize& op) {
  const int64_t vectors = op.inverse_norms.cols();
  const int64_t size = op.x.cols() / vectors;
  const float length = value_of(op.length);
  parallel_ranges(op.x.rows(), op.x.cols(), [&](int64_t begin, int64_t end) HWY_ATTR {
    const FloatRows xs(op.x);
    const FloatRows outs(op.out);
    for (int64_t row = begin; row < end; ++row) {
      const float* x = xs.load(row);
      float* out = outs.blank(row);
      for (int64_t vector = 0; vector < vectors; ++vector, x += size, out += size) {
        const float norm = std::sqrt(dot(x, x, size));
        const float inverse_norm = norm < kLeastNorm ? 0 : 1 / norm;
        row_of(op.inverse_norms, row)[vector] = inverse_norm;
        scale_row(x, length * inverse_norm, out, size);
      }
      outs.store(row);
    }
  });
}

/// Returns the sum of <d_out, out> over these rows.
double normalize_rows_backward(const ops::NormalizeBackward& op, int64_t begin, int64_t end) {
  const int64_t vectors = op.inverse_norms.cols();
  const int64_t size = op.out.cols() / vectors;
  const float length = value_of(op.length);
  const FloatRows outs(op.out);
  const FloatRows d_outs(op.d_out);
  const FloatRows d_xs(op.d_x);
  double total = 0;
  for (int64_t row = begin; row < end; ++row) {
    const float* out = outs.load(row);
    const float* d_out = d_outs.load(row);
    float* d_x = d_xs.blank(row);
    for (int64_t vector = 0; vector < vectors; ++vector, out += size, d_out += size, d_x += size) {
      const float product = dot(out, d_out, size);
      total += product;
      const Floats along = splat(product / (length * length));
      const Floats factor = splat(length * row_of(op.inverse_norms, row)[vector]);
      for_each_vector(size, [&](auto at) DALLE_LANES {
        at.store(factor * hn::NegMulAdd(at.load(out), along, at.load(d_out)), d_x);
      });
    }
    d_xs.store(row);
  }
  return total;
}

void normalize_backward(const ops::NormalizeBackward& op) {
  const Partition partition(op.out.rows(), op.out.cols());
  std::vector<double> totals(partition.parts());
  parallel_for(partition.parts(), [&](int64_t part) HWY_ATTR {
    totals[part] = normalize_rows_backward(op, partition.begin(part), partition.end(part));
  });
  if (op.d_log_scale)
    *op.d_log_scale.data<float>() += static_cast<float>(std::accumulate(totals.begin(), totals.end(), 0.0));
}

}  // namespace
}  // namespace dalle::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dalle::host {

DALLE_HOST_DISPATCH(MeanRows, mean_rows)
DALLE_HOST_DISPATCH(MeanRowsBackward, mean_rows_backward)
DALLE_HOST_DISPATCH(DivideByMaximum, divide_by_maximum)
DALLE_HOST_DISPATCH(DivideByMaximumBackward, divide_by_maximum_backward)
DALLE_HOST_DISPATCH(Normalize, normalize)
DALLE_HOST_DISPATCH(NormalizeBackward, normalize_backward)

}  // namespace dalle::host
#endif
