#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

/// What simulated instructions are made of. All but `fault` and `compute_capability` are for kernels only.
namespace dalle::cuda_sim {

constexpr int kLanes = 32;
constexpr unsigned kEveryLane = 0xFFFFFFFFU;

/// Prints the reason, with the kernel, block and thread if one is running, and aborts the process.
[[noreturn]] void fault(const std::string& reason);

/// Of the simulated card: 80 for sm_80.
int compute_capability();

/// The calling thread's place in its warp.
int lane();

/// Gets every lane's block, by lane, and may read and write them all. Lanes that take no part are null.
using WarpAction = void (*)(void* const* blocks);

/// Waits until every lane in `mask` has called, runs `action` once for all of them, and returns. It is a
/// fault if the lanes name different instructions or actions, or if one of them has exited or never comes.
void warp_rendezvous(const char* instruction, void* block, WarpAction action, unsigned mask = kEveryLane);

/// cp.async: of `bytes` (4, 8 or 16), the first `source_bytes` come from global memory and the rest are zero.
/// Both addresses are checked. The destination is poisoned now, and the data lands only in wait_for_copies.
void defer_copy(void* shared, const void* global, int bytes, int source_bytes);
/// cp.async.commit_group: closes this thread's open group of copies, even an empty one.
void commit_copies();
/// cp.async.wait_group: lands this thread's committed groups, except for the newest `groups_left`.
void wait_for_copies(int groups_left);

/// These fault unless the bytes are aligned and lie in one array of this block's shared memory, or in one
/// allocation of device memory.
void check_shared(const char* instruction, const void* address, std::size_t bytes, std::size_t alignment);
void check_global(const char* instruction, const void* address, std::size_t bytes, std::size_t alignment);

/// __syncthreads. Returns how many threads passed a true `predicate`. All must come from the same place.
int block_barrier(bool predicate, const char* file, int line);

/// The block's copy of the static shared array that `identity` stands for, and its dynamic shared memory.
void* static_shared(const void* identity, std::size_t bytes);
void* dynamic_shared();

}  // namespace dalle::cuda_sim
