#pragma once

#include <cstdint>

/// The PTX instructions that CUDA C++ has no name for. Compiled as plain C++ these are only declared, and the
/// simulator in the tests defines them.
///
/// mma and the copies need sm_80, and ldmatrix sm_75. In the fragment layouts, g is lane / 4 and
/// t is lane % 4, and a register holds two neighbouring 16-bit elements, the first in its low half.
#ifdef __CUDACC__
#define DALLE_PTX __device__ __forceinline__
#else
#define DALLE_PTX
#endif

namespace dalle::cuda::ptx {

/// sums += a b for a warp, where a is 16 x 16 and b is 16 x 8 (mma.sync m16n8k16).
/// - sums: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
/// - a: the pairs along a row that start at (g, 2t), (g + 8, 2t), (g, 2t + 8), (g + 8, 2t + 8)
/// - b: the pairs down a column that start at (2t, g), (2t + 8, g)
DALLE_PTX void mma_bf16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
DALLE_PTX void mma_fp16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

/// A warp loads four 8 x 8 matrices from shared memory (ldmatrix.x4). Lane 8i + r names row r of matrix i,
/// and fragments[i] receives the pair at (g, 2t) of that matrix or of its transpose.
DALLE_PTX void load_matrices(uint32_t (&fragments)[4], const void* row);
DALLE_PTX void load_matrices_transposed(uint32_t (&fragments)[4], const void* row);

/// Starts a copy of 16 or 8 bytes from global to shared memory (cp.async). If not `present`, it writes zeros.
DALLE_PTX void start_copy_16(void* shared, const void* global, bool present);
DALLE_PTX void start_copy_8(void* shared, const void* global, bool present);
/// Waits for the copies that this thread has started. Other threads see them after a barrier.
DALLE_PTX void wait_for_copies();

/// 2^x in one instruction, with results below 2^-126 flushed to zero.
DALLE_PTX float exp2(float x);

#ifdef __CUDACC__

DALLE_PTX uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

#define DALLE_PTX_MMA(type)                                                           \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

DALLE_PTX void mma_bf16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  DALLE_PTX_MMA("bf16");
}

DALLE_PTX void mma_fp16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  DALLE_PTX_MMA("f16");
}

#define DALLE_PTX_LDMATRIX(transposed)                                                          \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" transposed ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3]) \
               : "r"(shared_address(row))                                                       \
               : "memory")

DALLE_PTX void load_matrices(uint32_t (&fragments)[4], const void* row) { DALLE_PTX_LDMATRIX(""); }

DALLE_PTX void load_matrices_transposed(uint32_t (&fragments)[4], const void* row) {
  DALLE_PTX_LDMATRIX(".trans");
}

// Only 16-byte copies can bypass the L1 cache (.cg).
#define DALLE_PTX_COPY(cache, bytes)                                                                         \
  asm volatile("cp.async." cache ".shared.global [%0], [%1], " #bytes ", %2;" ::"r"(shared_address(shared)), \
               "l"(__cvta_generic_to_global(global)), "r"(present ? (bytes) : 0)                             \
               : "memory")

DALLE_PTX void start_copy_16(void* shared, const void* global, bool present) { DALLE_PTX_COPY("cg", 16); }

DALLE_PTX void start_copy_8(void* shared, const void* global, bool present) { DALLE_PTX_COPY("ca", 8); }

DALLE_PTX void wait_for_copies() {
  asm volatile("cp.async.commit_group;\n\tcp.async.wait_group 0;" ::: "memory");
}

DALLE_PTX float exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

#undef DALLE_PTX_MMA
#undef DALLE_PTX_LDMATRIX
#undef DALLE_PTX_COPY

#endif

}  // namespace dalle::cuda::ptx

#undef DALLE_PTX
