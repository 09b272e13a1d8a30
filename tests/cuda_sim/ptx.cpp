#include "cuda_sim/ptx.hpp"

#include <bit>
#include <cmath>
#include <string>

#include "cuda_sim/hooks.hpp"
#include "cuda_sim/ptx_fragments.hpp"
#include "kernels/cuda/ptx.cuh"

namespace dalle::cuda_sim {
namespace {

constexpr int kRowBytes = 16;

void require_sm_80(const char* instruction) {
  if (compute_capability() >= 80) return;
  fault(std::string(instruction) + " needs sm_80, and the card is sm_" +
        std::to_string(compute_capability()));
}

template <float (*kValueOf)(uint32_t)>
void mma(MmaLane registers) {
  warp_rendezvous("mma.sync", &registers, [](void* const* lanes) {
    require_sm_80("mma.sync.m16n8k16");
    multiply_fragments<kValueOf>(lanes);
    ++ptx_counts().mma;
  });
}

/// Shared memory serves one matrix at a time, from eight sets of four banks.
void check_rows(void* const* lanes) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    unsigned bank_sets = 0;
    for (int row = 0; row < 8; ++row) {
      const void* address = static_cast<const LdmatrixLane*>(lanes[8 * matrix + row])->row;
      check_shared("ldmatrix", address, kRowBytes, kRowBytes);
      bank_sets |= 1U << (reinterpret_cast<std::uintptr_t>(address) / kRowBytes % 8);
    }
    ptx_counts().bank_conflicts += 8 - std::popcount(bank_sets);
  }
}

template <bool kTransposed>
void ldmatrix(LdmatrixLane registers) {
  warp_rendezvous("ldmatrix", &registers, [](void* const* lanes) {
    if (compute_capability() < 75) fault("ldmatrix needs sm_75");
    check_rows(lanes);
    load_fragments<kTransposed>(lanes);
  });
}

void start_copy(void* shared, const void* global, int bytes, bool present) {
  require_sm_80("cp.async");
  defer_copy(shared, global, bytes, present ? bytes : 0);
}

}  // namespace

PtxCounts& ptx_counts() {
  static PtxCounts counts;
  return counts;
}

}  // namespace dalle::cuda_sim

namespace dalle::cuda::ptx {

void mma_bf16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  cuda_sim::mma<cuda_sim::bf16_value>({sums, a, {b0, b1}});
}

void mma_fp16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  cuda_sim::mma<cuda_sim::fp16_value>({sums, a, {b0, b1}});
}

void load_matrices(uint32_t (&fragments)[4], const void* row) { cuda_sim::ldmatrix<false>({fragments, row}); }

void load_matrices_transposed(uint32_t (&fragments)[4], const void* row) {
  cuda_sim::ldmatrix<true>({fragments, row});
}

void start_copy_16(void* shared, const void* global, bool present) {
  cuda_sim::start_copy(shared, global, 16, present);
}

void start_copy_8(void* shared, const void* global, bool present) {
  cuda_sim::start_copy(shared, global, 8, present);
}

void wait_for_copies() {
  cuda_sim::require_sm_80("cp.async.wait_group");
  cuda_sim::commit_copies();
  cuda_sim::wait_for_copies(0);
}

float exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

}  // namespace dalle::cuda::ptx
