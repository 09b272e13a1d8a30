// What image tokenizers do between convolutions.

#include "kernels/cuda/by_column.cuh"
#include "kernels/cuda/operations.hpp"

namespace dalle::cuda {
namespace {

/// Pixels whose moments one thread takes, in fp32.
constexpr int64_t kRun = 32;

/// A picture is cut into runs, and each run has a row of means and one of squared distances from them.
struct Runs {
  int64_t pixels;
  int64_t channels;
  int64_t in_picture;
  float* moments;

  __device__ __forceinline__ int length(int64_t run) const {
    const int64_t left = pixels - run * kRun;
    return static_cast<int>(left < kRun ? left : kRun);
  }
};

struct RunMomentsBody {
  Runs runs;
  const float* in;

  /// Taking off the first pixel keeps the digits of a small variance.
  template <int N>
  __device__ void operator()(Width<N>, int64_t col, RowWalk all_runs) const {
    for (const int64_t index : all_runs) {
      const int64_t run = index % runs.in_picture;
      const float* first = in + (index / runs.in_picture * runs.pixels + run * kRun) * runs.channels + col;
      const int length = runs.length(run);
      Floats<N> mean = load_floats<N>(first);
      Floats<N> sum{};
      Floats<N> squares{};
#pragma unroll 8
      for (int pixel = 1; pixel < length; ++pixel) {
        const Floats<N> values = load_floats<N>(first + pixel * runs.channels);
#pragma unroll
        for (int i = 0; i < N; ++i) {
          sum[i] += values[i] - mean[i];
          squares[i] += (values[i] - mean[i]) * (values[i] - mean[i]);
        }
      }
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const float offset = sum[i] / static_cast<float>(length);
        squares[i] -= sum[i] * offset;
        mean[i] += offset;
      }
      store_floats(runs.moments + 2 * index * runs.channels + col, mean);
      store_floats(runs.moments + (2 * index + 1) * runs.channels + col, squares);
    }
  }
};

constexpr int kGroupThreads = 256;

/// A block takes one group of one picture. A picture gets a row of means, and one of gain / deviation.
__global__ void __launch_bounds__(kGroupThreads)
    merge_runs(Runs runs, const float* gains, int64_t groups, float epsilon, float* coefficients) {
  const int64_t picture = blockIdx.x / groups;
  const int64_t group_size = runs.channels / groups;
  const int64_t first_channel = blockIdx.x % groups * group_size;
  const float* moments = runs.moments + 2 * picture * runs.in_picture * runs.channels + first_channel;
  double sum = 0;
  double squares = 0;
  for (int64_t item = threadIdx.x; item < runs.in_picture * group_size; item += kGroupThreads) {
    const int64_t run = item / group_size;
    const float* place = moments + 2 * run * runs.channels + item % group_size;
    const double total = static_cast<double>(runs.length(run)) * place[0];
    sum += total;
    squares += total * place[0] + place[runs.channels];
  }
  const auto count = static_cast<double>(runs.pixels * group_size);
  const double mean = block_sum(sum) / count;
  const auto variance = static_cast<float>(block_sum(squares) / count - mean * mean);
  const float scale = rsqrtf(larger(variance, 0) + epsilon);
  for (int64_t channel = first_channel + threadIdx.x; channel < first_channel + group_size;
       channel += kGroupThreads) {
    coefficients[2 * picture * runs.channels + channel] = static_cast<float>(mean);
    coefficients[(2 * picture + 1) * runs.channels + channel] = gains[channel] * scale;
  }
}

struct GroupNormBody {
  const float* in;
  const float* coefficients;
  const float* biases;
  float* out;
  int64_t pixels;
  int64_t channels;
  bool swish;

  template <int N>
  __device__ void operator()(Width<N>, int64_t col, RowWalk rows) const {
    const Floats<N> bias = load_floats<N>(biases + col);
    for (const int64_t row : rows) {
      Floats<N> values = load_floats<N>(in + row * channels + col);
      const float* own = coefficients + row / pixels * 2 * channels + col;
      const Floats<N> mean = load_floats<N>(own);
      const Floats<N> factor = load_floats<N>(own + channels);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        values[i] = (values[i] - mean[i]) * factor[i] + bias[i];
        if (swish) values[i] *= sigmoid(values[i]);
      }
      store_floats(out + row * channels + col, values);
    }
  }
};

/// Walks the smaller of two pictures, each of whose pixels has a square of four in the larger.
template <bool kEnlarge>
struct ResampleBody {
  const float* in;
  float* out;
  int64_t small_width;
  int64_t channels;

  template <int N>
  __device__ void operator()(Width<N>, int64_t col, RowWalk pixels) const {
    for (const int64_t pixel : pixels) {
      const int64_t corner = 4 * pixel - 2 * (pixel % small_width);
      const auto place = [&](int part) {
        return (corner + part / 2 * 2 * small_width + part % 2) * channels + col;
      };
      Floats<N> values = load_floats<N>(in + (kEnlarge ? pixel * channels + col : place(0)));
      if constexpr (kEnlarge) {
#pragma unroll
        for (int part = 0; part < 4; ++part) store_floats(out + place(part), values);
      } else {
#pragma unroll
        for (int part = 1; part < 4; ++part) {
          const Floats<N> other = load_floats<N>(in + place(part));
#pragma unroll
          for (int i = 0; i < N; ++i) values[i] = larger(values[i], other[i]);
        }
        store_floats(out + pixel * channels + col, values);
      }
    }
  }
};

template <bool kEnlarge>
void resample(Context& context, const Tensor& in, const Tensor& out, int64_t small_width) {
  launch_by_column<kFloatPack>(
      context, rows_are_packs(kFloatPack, in, out), std::min(in.rows(), out.rows()), in.cols(),
      ResampleBody<kEnlarge>{in.data<float>(), out.data<float>(), small_width, in.cols()});
}

}  // namespace

void execute(Context& context, const ops::GroupNorm& op) {
  const int64_t pixels = op.in.rows() / op.batch;
  const int64_t channels = op.in.cols();
  const int64_t runs_in_picture = ceil_div(pixels, kRun);
  const Tensor moments = context.scratch(DType::fp32, op.batch * runs_in_picture, 2 * channels);
  const Tensor coefficients = context.scratch(DType::fp32, op.batch, 2 * channels);
  const Runs runs{pixels, channels, runs_in_picture, moments.data<float>()};
  const bool wide = rows_are_packs(kFloatPack, op.in, op.bias, op.out);
  launch_by_column<kFloatPack>(context, wide, moments.rows(), channels,
                               RunMomentsBody{runs, op.in.data<float>()});
  launch(context, merge_runs, {.grid = op.batch * op.groups, .block = kGroupThreads}, runs,
         op.gain.data<float>(), op.groups, op.epsilon, coefficients.data<float>());
  launch_by_column<kFloatPack>(
      context, wide, op.in.rows(), channels,
      GroupNormBody{op.in.data<float>(), coefficients.data<float>(), op.bias.data<float>(),
                    op.out.data<float>(), pixels, channels, op.swish});
}

void execute(Context& context, const ops::Upsample& op) { resample<true>(context, op.in, op.out, op.width); }

void execute(Context& context, const ops::MaxPool& op) {
  resample<false>(context, op.in, op.out, op.width / 2);
}

}  // namespace dalle::cuda
