#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/timeline.hpp"
#include "comm/collectives.hpp"
#include "comm/world.hpp"
#include "kernels/device.hpp"

namespace dalle {

enum class DeviceChoice {
  /// The GPUs if there is a sign of any, and it is an error if they cannot be used.
  automatic,
  /// For commands that have no `device` setting: the CPU stands in for GPUs that cannot be used.
  best_effort,
  cuda,
  cpu,
};

struct BackendOptions {
  DeviceChoice device = DeviceChoice::automatic;
  /// By default, the rank's share of the cores.
  std::optional<int> threads;
};

/// A rank's device, and the collectives that join it to the others'.
struct Backend {
  std::unique_ptr<Device> device;
  /// Beside a GPU: the device->host() that works on offloaded state, in pinned memory.
  std::unique_ptr<Device> host;
  std::unique_ptr<timeline::Clock> clock;
  std::unique_ptr<comm::Collectives> collectives;
  bool on_gpu = false;
  /// With `best_effort`, why a GPU that is there could not be used.
  std::optional<std::string> gpu_fault;
  /// For work on the host: the device's own on a CPU, and decoding pictures.
  int threads = 1;
  /// Why this device was taken.
  std::string reason;
  std::vector<std::string> warnings;
};

/// Collective: all ranks take a GPU or none does.
Backend open_backend(const comm::World& world, const BackendOptions& options);

}  // namespace dalle
