#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/timeline.hpp"
#include "comm/collectives.hpp"
#include "kernels/device.hpp"

namespace dalle::comm {

struct Gpu {
  std::string name;
  std::string uuid;
};

struct NcclStart {
  int rank = 0;
  int ranks = 1;
  /// Copies rank 0's bytes to every rank. The module itself does not link MPI.
  std::function<void(void* bytes, std::size_t count)> broadcast;
  /// World::while_waiting, so that a stall on the GPUs names the rank at fault.
  std::function<std::string(std::string_view awaited, double waited)> while_waiting = {};
};

/// The way into libdalle_hpc_cuda.so, which is loaded only when a GPU is to be used. Every call throws Error
/// with the cause.
class CudaModule {
 public:
  virtual ~CudaModule() = default;

  /// The GPUs that this process sees: at least one.
  virtual std::vector<Gpu> visible_gpus() const = 0;
  /// A wait for the device throws if it lasts over `stall_seconds`, or if NCCL reports an error.
  virtual std::unique_ptr<Device> open(int gpu, double stall_seconds) const = 0;
  /// Whether `connect` has an NCCL to work with. Only several GPUs need one.
  virtual void require_nccl() const = 0;
  /// Collective. `device` came from `open`, and outlives the result.
  virtual std::unique_ptr<Collectives> connect(Device& device, const NcclStart& start) const = 0;
  /// The time of such a device's compute stream.
  virtual std::unique_ptr<timeline::Clock> clock(Device& device) const = 0;
};

/// The module exports `extern "C" const CudaModule* dalle_hpc_cuda_module()`.
using CudaModuleEntry = const CudaModule* (*)();
constexpr const char* kCudaModuleEntry = "dalle_hpc_cuda_module";

}  // namespace dalle::comm
