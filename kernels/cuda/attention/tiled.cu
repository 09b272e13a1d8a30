#include "kernels/cuda/attention/passes.cuh"

namespace dalle::cuda::attention {
namespace {

/// An engine (see walk.cuh) on plain fp32 arithmetic, for every card, type and alignment, and heads up to
/// kHeadDim. Rows become fp32 on their way to shared memory, so one kernel serves all three types.
///
/// Shared memory is read 16 bytes at a time, and each address is broadcast to four or eight lanes. For that,
/// the columns of the results are dealt to the lanes of a quad in fours: see result_column().
template <int kHeadDim>
struct Tiled {
  using Element = float;

  static constexpr int kOldestArchitecture = 0;
  static constexpr int kWarps = kMaxHeadDim / kHeadDim;
  static constexpr int kGroups = 1;
  static constexpr int kMaskedStep = 8;
  static constexpr int kTile = kWarps * kMaskedStep;
  static constexpr int kStages = 1;
  static constexpr int kStep = kTile;
  /// More would not fit in registers, so the widest heads take two thread blocks that both compute scores.
  static constexpr int kColumns = kHeadDim < 128 ? kHeadDim : 128;
  /// An odd number of 16-byte chunks, so that eight neighbouring rows fall in different banks.
  static constexpr int kStride = kHeadDim + 4;
  /// All that sm_75 has.
  static constexpr int kSharedLimit = 64 * 1024;

  /// Loads that a lane has in flight before it uses the first, and how many of them make a row.
  static constexpr int kBatch = 16;
  static constexpr int kInRow = kHeadDim / kWarpSize;

  /// Where the lanes of a quad exchange their weights.
  struct Scratch {
    alignas(16) float weights[kGroupRows][kStep + 4];
  };

  const Problem& problem;
  Scratch& scratch;

  template <int kCount, class PositionOf>
  __device__ __forceinline__ void copy_rows(float* to, Rows from, PositionOf position_of) const {
#pragma unroll 1
    for (int start = 0; start < kCount; start += kBatch / kInRow) {
      uint32_t bits[kBatch];
      if (problem.type == DType::fp32) {
        load_batch<uint32_t>(bits, from, start, position_of);
      } else {
        load_batch<uint16_t>(bits, from, start, position_of);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        to[(start + i / kInRow) * kStride + i % kInRow * kWarpSize + lane()] = widen(bits[i]);
      }
    }
  }

  __device__ __forceinline__ static void copy_statistics(float2* to, const float2* all, int position) {
    *to = position >= 0 ? all[position] : float2{0, 0};
  }

  __device__ __forceinline__ static void wait_for_copies() {}

  /// products += own partners^T
  template <int kCount>
  __device__ __forceinline__ void dot_rows(Fragment<kCount> (&products)[1], const float* own,
                                           const float* partners) const {
#pragma unroll 2
    for (int column = 0; column < problem.head_dim; column += 4) {
      Fragment<kCount>::for_each([&](int j, int i) {
        const auto a = load_pack<4>(own + row_of(i / 2) * kStride + column);
        const auto b = load_pack<4>(partners + column_of(j, i) * kStride + column);
#pragma unroll
        for (int k = 0; k < 4; ++k) products[0].values[j][i] += a[k] * b[k];
      });
    }
  }

  /// sums += weights partners
  template <int kCount>
  __device__ __forceinline__ void add_weighted_rows(Fragment<kColumns>* sums,
                                                    const Fragment<kCount> (&weights)[1],
                                                    const float* partners) const {
    __syncwarp();
    Fragment<kCount>::for_each(
        [&](int j, int i) { scratch.weights[row_of(i / 2)][column_of(j, i)] = weights[0].values[j][i]; });
    __syncwarp();
#pragma unroll 1
    for (int start = 0; start < kCount; start += 4) {
      const Pack<float> factors[2] = {load_pack<4>(&scratch.weights[row_of(0)][start]),
                                      load_pack<4>(&scratch.weights[row_of(1)][start])};
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        Fragment<kColumns>::for_each([&](int j, int i) {
          const auto row = load_pack<4>(partners + (start + k) * kStride + result_column(j / 2 * 2, 0));
          sums->values[j][i] += factors[i / 2][k] * row[j % 2 * 2 + i % 2];
        });
      }
    }
  }

  /// Goes through shared memory, so that neighbouring lanes write neighbouring elements.
  template <class PositionOf>
  __device__ __forceinline__ void store_rows(Rows to, const Fragment<kColumns>& sums, float* staging,
                                             PositionOf position_of) const {
    Fragment<kColumns>::for_each(
        [&](int j, int i) { staging[row_of(i / 2) * kStride + result_column(j, i)] = sums.values[j][i]; });
    __syncwarp();
    const int end = min(first_column() + kColumns, problem.head_dim);
#pragma unroll 1
    for (int row = 0; row < kGroupRows; ++row) {
      const int position = position_of(row);
      if (position < 0) continue;
#pragma unroll 1
      for (int column = first_column() + lane(); column < end; column += kWarpSize) {
        store(to.at(position), column, staging[row * kStride + column]);
      }
    }
  }

  /// This lane's share of the dot product of two rows in global memory, which a quad computes together.
  __device__ __forceinline__ float quarter_of_dot(const std::byte* first, const std::byte* second) const {
    float sum = 0;
    for (int column = lane() % 4; column < problem.head_dim; column += 4) {
      sum += widen(load_bits(first, column)) * widen(load_bits(second, column));
    }
    return sum;
  }

  __device__ __forceinline__ static int first_column() {
    return kColumns == kHeadDim ? 0 : static_cast<int>(blockIdx.y) * kColumns;
  }
  __device__ __forceinline__ static int result_column(int j, int i) {
    return first_column() + j / 2 * 16 + lane() % 4 * 4 + j % 2 * 2 + i % 2;
  }

  template <class Bits, class PositionOf>
  __device__ __forceinline__ void load_batch(uint32_t (&bits)[kBatch], Rows from, int first_row,
                                             PositionOf position_of) const {
#pragma unroll
    for (int row = 0; row < kBatch / kInRow; ++row) {
      const int position = position_of(first_row + row);
      const Bits* mine = reinterpret_cast<const Bits*>(from.at(max(position, 0))) + lane();
      const int left = position < 0 ? 0 : problem.head_dim - lane();
#pragma unroll
      for (int i = 0; i < kInRow; ++i)
        bits[row * kInRow + i] = i * kWarpSize < left ? mine[i * kWarpSize] : 0;
    }
  }

  __device__ __forceinline__ uint32_t load_bits(const std::byte* row, int column) const {
    return problem.type == DType::fp32 ? reinterpret_cast<const uint32_t*>(row)[column]
                                       : reinterpret_cast<const uint16_t*>(row)[column];
  }

  __device__ __forceinline__ float widen(uint32_t bits) const {
    if (problem.type == DType::fp16) return __half2float(__half_raw{static_cast<uint16_t>(bits)});
    return __uint_as_float(problem.type == DType::bf16 ? bits << 16 : bits);
  }

  __device__ __forceinline__ void store(std::byte* row, int column, float value) const {
    if (problem.type == DType::fp32) {
      reinterpret_cast<float*>(row)[column] = value;
    } else if (problem.type == DType::bf16) {
      reinterpret_cast<bf16*>(row)[column] = from_float<bf16>(value);
    } else {
      reinterpret_cast<fp16*>(row)[column] = from_float<fp16>(value);
    }
  }
};

}  // namespace

void run_tiled(Context& context, const Problem& problem, Direction direction) {
  if (problem.head_dim <= 64) {
    launch_passes<Tiled<64>>(context, problem, direction);
  } else if (problem.head_dim <= 128) {
    launch_passes<Tiled<128>>(context, problem, direction);
  } else {
    launch_passes<Tiled<kMaxHeadDim>>(context, problem, direction);
  }
}

}  // namespace dalle::cuda::attention
