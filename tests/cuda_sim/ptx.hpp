#pragma once

#include <cstdint>

namespace dalle::cuda_sim {

/// What the simulated instructions of kernels/cuda/ptx.cuh have done in this process, counted by the warp.
struct PtxCounts {
  std::int64_t mma = 0;
  /// Rows that an ldmatrix read from the same banks as another row of the same matrix.
  std::int64_t bank_conflicts = 0;
};

PtxCounts& ptx_counts();

}  // namespace dalle::cuda_sim
