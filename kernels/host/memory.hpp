#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

/// The machine's memory, as the host back end's pool sees it.
namespace dalle::host {

/// How much address space the pool should take at a time.
std::int64_t segment_bytes();

/// Address space whose pages become resident only when they are first written. Throws if there is no room.
std::shared_ptr<std::byte> map_segment(std::int64_t bytes);

/// What the node's processes can still take, within the limits of this one's control groups.
std::int64_t free_memory_bytes();

/// What is left of this rank's even share of the memory that SLURM granted on this node. Not every site
/// enforces that with control groups.
std::int64_t free_job_bytes(int sharing_ranks);

/// What `ulimit -v` and `ulimit -d` still let this process map.
std::int64_t free_address_bytes();

/// How many threads a rank may have, for the room that this leaves to their stacks.
std::int64_t room_for_threads();

std::int64_t peak_resident_bytes();

}  // namespace dalle::host
