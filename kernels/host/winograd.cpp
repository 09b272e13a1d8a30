// Winograd's F(4x4, 3x3), after Lavin and Gray's "Fast algorithms for convolutional neural networks". Tiles
// of 6 by 6 pixels and the filters are each taken to 36 points, where the convolution is one matrix product a
// point.

#include "kernels/host/fast_convolution.hpp"

#include <hwy/cache_control.h>

#include <array>

#include "kernels/host/float_rows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/host/winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/host/panels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace dalle::host::HWY_NAMESPACE {
namespace {

constexpr int64_t kTaps = 3;
constexpr int64_t kOutSide = 4;
constexpr int64_t kInSide = kOutSide + kTaps - 1;
constexpr int64_t kPoints = kInSide * kInSide;

/// The polynomials are evaluated at 0, infinity and either sign of these, which round better than 1 and 2.
constexpr float kNear = 0.625F;
constexpr float kFar = 1.5F;
constexpr float kNear2 = kNear * kNear;
constexpr float kFar2 = kFar * kFar;

/// Tiles that a thread takes at once: enough to pay for transforming the weights again, and a multiple of the
/// rows that multiply_panels takes.
constexpr int64_t kMostTiles = 96;
/// Input channels in one running sum. The output transform magnifies its rounding errors, so it stays short.
constexpr int64_t kMostDepth = 64;

struct InputLine {
  static constexpr int kFrom = kInSide;
  static constexpr int kTo = kInSide;

  static HWY_INLINE void transform(const Floats* d, Floats* out) {
    const Floats product = splat(kNear2 * kFar2);
    const Floats sum = splat(kNear2 + kFar2);
    const Floats near_even = hn::NegMulAdd(splat(kFar2), d[2], d[4]);
    const Floats near_odd = hn::NegMulAdd(splat(kFar2), d[1], d[3]);
    const Floats far_even = hn::NegMulAdd(splat(kNear2), d[2], d[4]);
    const Floats far_odd = hn::NegMulAdd(splat(kNear2), d[1], d[3]);
    out[0] = hn::MulAdd(product, d[0], hn::NegMulAdd(sum, d[2], d[4]));
    out[1] = hn::MulAdd(splat(kNear), near_odd, near_even);
    out[2] = hn::NegMulAdd(splat(kNear), near_odd, near_even);
    out[3] = hn::MulAdd(splat(kFar), far_odd, far_even);
    out[4] = hn::NegMulAdd(splat(kFar), far_odd, far_even);
    out[5] = hn::MulAdd(product, d[1], hn::NegMulAdd(sum, d[3], d[5]));
  }
};

struct WeightLine {
  static constexpr int kFrom = kTaps;
  static constexpr int kTo = kInSide;

  static HWY_INLINE void transform(const Floats* g, Floats* out) {
    constexpr float kNearScale = 1 / (2 * kNear2 * (kNear2 - kFar2));
    constexpr float kFarScale = 1 / (2 * kFar2 * (kFar2 - kNear2));
    const Floats near_even = splat(kNearScale) * hn::MulAdd(splat(kNear2), g[2], g[0]);
    const Floats far_even = splat(kFarScale) * hn::MulAdd(splat(kFar2), g[2], g[0]);
    out[0] = splat(1 / (kNear2 * kFar2)) * g[0];
    out[1] = hn::MulAdd(splat(kNearScale * kNear), g[1], near_even);
    out[2] = hn::NegMulAdd(splat(kNearScale * kNear), g[1], near_even);
    out[3] = hn::MulAdd(splat(kFarScale * kFar), g[1], far_even);
    out[4] = hn::NegMulAdd(splat(kFarScale * kFar), g[1], far_even);
    out[5] = g[2];
  }
};

struct OutputLine {
  static constexpr int kFrom = kInSide;
  static constexpr int kTo = kOutSide;

  static HWY_INLINE void transform(const Floats* m, Floats* out) {
    const Floats near_even = m[1] + m[2];
    const Floats near_odd = m[1] - m[2];
    const Floats far_even = m[3] + m[4];
    const Floats far_odd = m[3] - m[4];
    out[0] = m[0] + near_even + far_even;
    out[1] = hn::MulAdd(splat(kNear), near_odd, splat(kFar) * far_odd);
    out[2] = hn::MulAdd(splat(kNear2), near_even, splat(kFar2) * far_even);
    out[3] = hn::MulAdd(splat(kNear2 * kNear), near_odd, hn::MulAdd(splat(kFar2 * kFar), far_odd, m[5]));
  }
};

/// Transforms a square's rows and then its columns. Places in it are numbered row by row.
template <class Line, class Load, class Store>
HWY_INLINE void transform_square(const Load& load, const Store& store) {
  Floats half[Line::kFrom][Line::kTo];
  Floats from[Line::kFrom];
  Floats to[Line::kTo];
#pragma GCC unroll 6
  for (int y = 0; y < Line::kFrom; ++y) {
#pragma GCC unroll 6
    for (int x = 0; x < Line::kFrom; ++x) from[x] = load(y * Line::kFrom + x);
    Line::transform(from, half[y]);
  }
#pragma GCC unroll 6
  for (int x = 0; x < Line::kTo; ++x) {
#pragma GCC unroll 6
    for (int y = 0; y < Line::kFrom; ++y) from[y] = half[y][x];
    Line::transform(from, to);
#pragma GCC unroll 6
    for (int y = 0; y < Line::kTo; ++y) store(y * Line::kTo + x, to[y]);
  }
}

/// A matrix for each point. They are an odd number of cache lines apart, so as not to compete for cache sets.
class PointMatrices {
 public:
  explicit PointMatrices(int64_t size) : step_(size | kPanel), memory_(kPoints * step_) {}

  int64_t step() const { return step_; }
  float* operator[](int64_t point) const { return memory_.data() + point * step_; }

 private:
  int64_t step_;
  Scratch memory_;
};

int64_t tiles_across(const ops::ConvolutionShape& shape) { return ceil_div(shape.width, kOutSide); }
int64_t tiles_in_picture(const ops::ConvolutionShape& shape) {
  return ceil_div(shape.height, kOutSide) * tiles_across(shape);
}

/// The pixels of a tile's square of this side, with the tile in its middle. Those outside the picture
/// are `outside`.
template <int64_t kSide>
std::array<float*, kSide * kSide> pixels_of(const Tensor& pictures, const ops::ConvolutionShape& shape,
                                            int64_t tile, float* outside) {
  constexpr int64_t kMargin = (kSide - kOutSide) / 2;
  const int64_t picture = tile / tiles_in_picture(shape);
  const int64_t top = tile % tiles_in_picture(shape) / tiles_across(shape) * kOutSide - kMargin;
  const int64_t left = tile % tiles_across(shape) * kOutSide - kMargin;
  std::array<float*, kSide * kSide> pixels;
  auto* pixel = pixels.data();
  for (int64_t y = top; y < top + kSide; ++y) {
    for (int64_t x = left; x < left + kSide; ++x) {
      const bool inside = y >= 0 && y < shape.height && x >= 0 && x < shape.width;
      *pixel++ = inside ? row_of(pictures, (picture * shape.height + y) * shape.width + x) : outside;
    }
  }
  return pixels;
}

/// One thread's work: some tiles at a time, and for those a panel of output channels at a time.
class Worker {
 public:
  Worker(const ops::Convolution& op, int64_t most_tiles)
      : op_(op),
        depth_(op.shape.in_channels),
        stride_(depth_ | kPanel),
        zeros_(Tensor(), depth_, 0),
        discarded_(Tensor(), op.shape.out_channels, 0),
        bias_(op.bias, op.shape.out_channels, 0),
        inputs_(most_tiles * stride_),
        weights_(depth_ * kPanel),
        products_(most_tiles * kPanel) {}

  void run(int64_t first_tile, int64_t tiles, int64_t first_channel, int64_t end_channel) {
    for (int64_t tile = 0; tile < tiles; ++tile) {
      transform_input(first_tile + tile, inputs_[0] + tile * stride_);
      out_[tile] = pixels_of<kOutSide>(op_.out, op_.shape, first_tile + tile, row_of(discarded_.tensor(), 0));
    }
    for (int64_t channel = first_channel; channel < end_channel; channel += kPanel) {
      transform_weights(channel);
      for (int64_t point = 0; point < kPoints; ++point) {
        // The results' cache lines are too far apart for the processor to foresee.
        for (int64_t tile = point; tile < tiles; tile += kPoints) {
          for (const float* pixel : out_[tile]) hwy::Prefetch(pixel + channel);
        }
        for (int64_t first = 0; first < depth_; first += kMostDepth) {
          multiply_panels({inputs_[point] + first, stride_, 1}, {weights_[point] + first * kPanel},
                          {products_[point]}, tiles, 1, std::min(kMostDepth, depth_ - first), first > 0);
        }
      }
      for (int64_t tile = 0; tile < tiles; ++tile) transform_output(tile, channel);
    }
  }

 private:
  void transform_input(int64_t tile, float* out) const {
    const auto pixels = pixels_of<kInSide>(op_.in, op_.shape, tile, row_of(zeros_.tensor(), 0));
    const int64_t step = inputs_.step();
    for (int64_t channel = 0; channel < depth_; channel += kLanes) {
      transform_square<InputLine>(
          [&](int place) DALLE_LANES { return hn::LoadU(kFloats, pixels[place] + channel); },
          [&](int point, Floats values)
              DALLE_LANES { hn::Store(values, kFloats, out + point * step + channel); });
    }
  }

  void transform_weights(int64_t first_channel) const {
    constexpr int64_t kFilter = kTaps * kTaps;
    alignas(64) float taps[kPanel * kFilter * kPanel];
    const int64_t step = weights_.step();
    for (int64_t first = 0; first < depth_; first += kPanel) {
      transpose(row_of(op_.weight, first_channel) + first * kFilter, op_.weight.stride(), taps, kPanel,
                kPanel, kPanel * kFilter);
      for (int64_t i = 0; i < kPanel * kPanel; i += kLanes) {
        const float* filter = taps + i / kPanel * kFilter * kPanel + i % kPanel;
        float* out = weights_[0] + first * kPanel + i;
        transform_square<WeightLine>(
            [&](int tap) DALLE_LANES { return hn::Load(kFloats, filter + tap * kPanel); },
            [&](int point, Floats values) DALLE_LANES { hn::Store(values, kFloats, out + point * step); });
      }
    }
  }

  void transform_output(int64_t tile, int64_t first_channel) const {
    const int64_t step = products_.step();
    const bool accumulate = op_.accumulate;
    const Floats floor = relu_floor(op_.relu);
    for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
      const float* products = products_[0] + tile * kPanel + lane;
      const Floats bias = hn::LoadU(kFloats, bias_.data() + first_channel + lane);
      transform_square<OutputLine>(
          [&](int point) DALLE_LANES { return hn::Load(kFloats, products + point * step); },
          [&](int place, Floats values) DALLE_LANES {
            float* out = out_[tile][place] + first_channel + lane;
            const Floats sum = accumulate ? values + bias + hn::LoadU(kFloats, out) : values + bias;
            hn::StoreU(at_least(sum, floor), kFloats, out);
          });
    }
  }

  const ops::Convolution& op_;
  int64_t depth_;
  int64_t stride_;
  VectorOr zeros_;      // the input outside the picture
  VectorOr discarded_;  // the output there
  VectorOr bias_;
  PointMatrices inputs_;    // [tiles, stride]
  PointMatrices weights_;   // [depth, kPanel]
  PointMatrices products_;  // [tiles, kPanel]
  std::array<std::array<float*, kOutSide * kOutSide>, kMostTiles> out_{};
};

/// Threads share out the tiles while each gets a full load, and then the output channels.
void winograd(const ops::Convolution& op) {
  const int64_t tiles = op.shape.batch * tiles_in_picture(op.shape);
  const int64_t panels = op.shape.out_channels / kPanel;
  int64_t across = 1;
  while (thread_count() % (2 * across) == 0 && panels % (2 * across) == 0 &&
         tiles * across < kMostTiles * thread_count())
    across *= 2;
  const int64_t down = std::min(tiles, thread_count() / across);
  parallel_for(down * across, [&](int64_t part) HWY_ATTR {
    const int64_t begin = tiles * (part / across) / down;
    const int64_t end = tiles * (part / across + 1) / down;
    const int64_t load =
        std::min(kMostTiles, round_up<int64_t>(ceil_div(end - begin, ceil_div(end - begin, kMostTiles)), 12));
    const int64_t channels = panels / across * kPanel;
    Worker worker(op, load);
    for (int64_t first = begin; first < end; first += load)
      worker.run(first, std::min(load, end - first), part % across * channels,
                 (part % across + 1) * channels);
  });
}

}  // namespace
}  // namespace dalle::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dalle::host {

HWY_EXPORT(winograd);
void convolve_by_winograd(const ops::Convolution& op) { HWY_DYNAMIC_DISPATCH(winograd)(op); }

}  // namespace dalle::host
#endif
