#pragma once

#include <cstdint>
#include <type_traits>

#include "base/portable.hpp"
#include "kernels/cuda/builtins.cuh"

/// Float conversions, and memory accesses of up to 16 bytes.
namespace dalle::cuda {

using bf16 = __nv_bfloat16;
using fp16 = __half;

__device__ __forceinline__ float to_float(float value) { return value; }
__device__ __forceinline__ float to_float(bf16 value) { return __bfloat162float(value); }
__device__ __forceinline__ float to_float(fp16 value) { return __half2float(value); }

/// Rounds to the nearest even.
template <class T>
__device__ __forceinline__ T from_float(float value) {
  if constexpr (std::is_same_v<T, bf16>) {
    return __float2bfloat16_rn(value);
  } else if constexpr (std::is_same_v<T, fp16>) {
    return __float2half_rn(value);
  } else {
    return value;
  }
}

constexpr int kPackBytes = 16;

/// Elements in one 16-byte access.
template <class T>
constexpr int kPackSize = kPackBytes / sizeof(T);

/// N elements, a power of two, that move together. In memory a pack lies at a multiple of its size or of 16
/// bytes, whichever is less, so with N = 1 the same kernel serves operands aligned only to their element.
template <class T, int N = kPackSize<T>>
struct alignas(N * sizeof(T) < kPackBytes ? N * sizeof(T) : kPackBytes) Pack {
  T values[N];

  __device__ __forceinline__ T& operator[](int index) { return values[index]; }
  __device__ __forceinline__ const T& operator[](int index) const { return values[index]; }
};

/// True also for a null pointer, so that an absent operand never forces the narrow path.
DALLE_PORTABLE bool is_aligned(const void* pointer, int bytes = kPackBytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_pack(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <int N, class T>
__device__ __forceinline__ void store_pack(T* to, const Pack<T, N>& pack) {
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

/// Loads N elements of any float type as fp32.
template <int N, class T>
__device__ __forceinline__ Pack<float, N> load_floats(const T* from) {
  const Pack<T, N> stored = load_pack<N>(from);
  Pack<float, N> floats;
#pragma unroll
  for (int i = 0; i < N; ++i) floats[i] = to_float(stored[i]);
  return floats;
}

template <int N, class T>
__device__ __forceinline__ void store_floats(T* to, const Pack<float, N>& floats) {
  Pack<T, N> rounded;
#pragma unroll
  for (int i = 0; i < N; ++i) rounded[i] = from_float<T>(floats[i]);
  store_pack(to, rounded);
}

}  // namespace dalle::cuda
