#pragma once

#include <limits>
#include <optional>
#include <string>

#include "runtime/context.hpp"

/// How much memory the ranks have left.
namespace dalle {

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

/// Bytes on one rank, by zero::Tier.
struct TierBytes {
  int64_t device = 0;
  int64_t host = 0;
  int64_t disk = 0;

  TierBytes operator+(const TierBytes& more) const {
    return {device + more.device, host + more.host, disk + more.disk};
  }
};

/// What is left of free memory after a reserve for the back ends' scratch space.
int64_t less_reserve(int64_t free_bytes);

/// A CPU's host memory is its device's.
TierBytes by_memory(const TierBytes& bytes, bool on_gpu);

/// "3.20 GiB of GPU memory, and 1.50 GiB are free", or nothing if the bytes are within the limits.
std::optional<std::string> shortfall(TierBytes needed, const TierBytes& limits, bool on_gpu);

/// The least of what the ranks can still take of their devices and hosts, less the reserve. Collective.
TierBytes memory_limits(const Context& context);
int64_t spare_bytes(const Context& context);

/// Throws InputError, "SUBJECT does not fit: ...", unless every rank can still take so much of its device and
/// of the host's memory. The subject names the key or the file. Collective.
void require_room(const Context& context, const std::string& subject, int64_t device_bytes,
                  int64_t host_bytes = 0);

}  // namespace dalle
