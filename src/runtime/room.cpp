#include "runtime/room.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/format.hpp"

namespace dalle {
namespace {

constexpr int64_t kLargestReserve = int64_t{512} << 20;

}  // namespace

int64_t less_reserve(int64_t free_bytes) { return free_bytes - std::min(free_bytes / 8, kLargestReserve); }

TierBytes by_memory(const TierBytes& bytes, bool on_gpu) {
  return on_gpu ? bytes : TierBytes{bytes.device + bytes.host, 0, bytes.disk};
}

std::optional<std::string> shortfall(TierBytes needed, const TierBytes& limits, bool on_gpu) {
  needed = by_memory(needed, on_gpu);
  for (const auto& [tier, name] : {std::pair{&TierBytes::device, on_gpu ? "GPU memory" : "memory"},
                                   {&TierBytes::host, "host memory"},
                                   {&TierBytes::disk, "disk space"}}) {
    if (needed.*tier <= limits.*tier) continue;
    return format_bytes(needed.*tier) + " of " + name + ", and " + format_bytes(limits.*tier) + " are free";
  }
  return std::nullopt;
}

TierBytes memory_limits(const Context& context) {
  const auto least_of = [&](const Device& device) {
    return less_reserve(
        static_cast<int64_t>(context.world.min(static_cast<double>(device.available_bytes()))));
  };
  return {least_of(context.device()), least_of(context.device().host()), kNoLimit};
}

int64_t spare_bytes(const Context& context) { return memory_limits(context).device; }

void require_room(const Context& context, const std::string& subject, int64_t device_bytes,
                  int64_t host_bytes) {
  if (const auto lacking =
          shortfall({device_bytes, host_bytes}, memory_limits(context), context.backend.on_gpu))
    throw InputError(subject + " does not fit: each rank needs " + *lacking);
}

}  // namespace dalle
