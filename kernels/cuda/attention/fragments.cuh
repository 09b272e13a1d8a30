#pragma once

#include <cmath>

#include "kernels/cuda/attention/problem.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx.cuh"

namespace dalle::cuda::attention {

/// A warp works on groups of this many rows: one mma tile, and one block of a pattern.
constexpr int kGroupRows = ops::kPatternBlock;
static_assert(kGroupRows == 16);

__device__ __forceinline__ int lane() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ __forceinline__ int warp() { return static_cast<int>(threadIdx.x / kWarpSize); }

/// A lane's share of a 16 x kColumns matrix, laid out as mma.sync leaves it: the four lanes of a quad share
/// two rows, and values[j][i] lies in row_of(i / 2) and column_of(j, i).
template <int kColumns>
struct Fragment {
  float values[kColumns / 8][4] = {};

  /// Calls visit(j, i) for each value.
  template <class Visit>
  __device__ __forceinline__ static void for_each(Visit visit) {
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) {
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(j, i);
    }
  }

  __device__ __forceinline__ void scale_rows(float first, float second) {
    for_each([&](int j, int i) { values[j][i] *= i < 2 ? first : second; });
  }
};

__device__ __forceinline__ int row_of(int half) { return lane() / 4 + 8 * half; }
__device__ __forceinline__ int column_of(int j, int i) { return 8 * j + 2 * (lane() % 4) + i % 2; }

/// What a softmax subtracts from its scores. Before any visible key the maximum is -inf, which gives NaN.
__device__ __forceinline__ float softmax_shift(float maximum) {
  return maximum == -INFINITY ? 0.0F : maximum;
}

/// One sequence's rows of q, k, v, out or a gradient, in global memory.
struct Rows {
  std::byte* data;
  int stride;  // bytes

  __device__ __forceinline__ std::byte* at(int position) const { return data + int64_t{position} * stride; }
};

/// The position of a row that lies outside the sequence. It reads as zeros and is not written.
constexpr int kAbsent = -1;

}  // namespace dalle::cuda::attention
