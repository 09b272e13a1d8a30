#include "runtime/backend.hpp"

#include <cstring>
#include <iostream>
#include <utility>

#include "base/error.hpp"
#include "comm/local_collectives.hpp"
#include "comm/mpi_collectives.hpp"
#include "kernels/host/host_device.hpp"
#include "runtime/gpu_choice.hpp"
#include "runtime/threads.hpp"

namespace dalle {
namespace {

constexpr const char* kUseTheCpu = "To run on the CPU instead, far slower, set device = \"cpu\"";

std::unique_ptr<comm::Collectives> connect(const comm::World& world, const comm::CudaModule& module,
                                           Device& gpu, bool sees_only_its_own) {
  if (world.size() == 1) return comm::make_local_collectives(gpu);
  const auto broadcast = [&](void* bytes, std::size_t count) {
    std::memcpy(bytes, world.broadcast({static_cast<const char*>(bytes), count}).data(), count);
  };
  try {
    return module.connect(
        gpu, {world.rank(), world.size(), broadcast, std::bind_front(&comm::World::while_waiting, &world)});
  } catch (const Error& error) {
    const char* const hidden_peers =
        "Each rank sees only its own GPU, and NCCL cannot reach one that SLURM hides, as it does under "
        "--gpus-per-task or --gpu-bind; ask with --gpus-per-node instead. ";
    throw Error("the GPUs cannot be connected: " + std::string(error.what()) + ". " +
                (sees_only_its_own && world.local_size() > 1 ? hidden_peers : "") + kUseTheCpu);
  }
}

/// Returns why no GPU can be used, or nothing once every rank has opened one.
std::optional<std::string> open_gpu(const comm::World& world, Backend& backend) {
  const comm::CudaModule* module = nullptr;
  std::vector<comm::Gpu> visible;
  const auto attempt = [&](const std::function<void()>& work) -> std::optional<std::string> {
    try {
      world.run_or_fail_all(work);
    } catch (const comm::SharedFailure& failure) {
      backend.device.reset();
      return failure.reason;
    }
    return std::nullopt;
  };

  if (auto cause = attempt([&] { visible = (module = &load_cuda_module())->visible_gpus(); })) return cause;
  const int gpu = choose_gpu(world, visible);
  if (auto cause = attempt([&] { backend.device = module->open(gpu, world.stall_seconds()); })) return cause;
  if (world.size() > 1) {
    if (auto cause = attempt([&] { module->require_nccl(); })) return cause;
  }
  backend.collectives = connect(world, *module, *backend.device, visible.size() == 1);
  backend.clock = module->clock(*backend.device);
  backend.on_gpu = true;
  return std::nullopt;
}

void add_host_beside_gpu(const comm::World& world, Backend& backend) {
  // Pinning may fail on any one rank, at any time, so that rank speaks for itself.
  auto pin = [gpu = backend.device.get(), name = world.name(), told = false](std::byte* first,
                                                                             int64_t bytes) mutable {
    std::shared_ptr<void> pinned = gpu->pin(first, bytes);
    if (!pinned && !std::exchange(told, true)) {
      std::cerr << "notice: " + name +
                       " cannot pin more host memory, so its offload will not overlap with computing\n";
    }
    return pinned;
  };
  world.run_or_fail_all(
      [&] { backend.host = make_host_device({backend.threads, world.local_size(), std::move(pin)}); });
  backend.device->set_host(*backend.host);
}

}  // namespace

Backend open_backend(const comm::World& world, const BackendOptions& options) {
  const ThreadChoice share = choose_threads(world, options.threads);
  Backend backend{.threads = share.threads};

  if (options.device == DeviceChoice::cpu) {
    backend.reason = "device = \"cpu\"";
  } else if (options.device == DeviceChoice::cuda) {
    if (const auto cause = open_gpu(world, backend))
      throw InputError("device = \"cuda\", but no GPU can be used: " + *cause);
    backend.reason = "device = \"cuda\"";
  } else if (world.max(machine_has_gpu() ? 1 : 0) == 0) {
    backend.reason = "this machine has no NVIDIA GPU";
  } else if (const auto cause = open_gpu(world, backend)) {
    if (options.device == DeviceChoice::automatic)
      throw InputError("this job has a GPU that cannot be used: " + *cause + ". " + kUseTheCpu);
    backend.gpu_fault = cause;
    backend.reason = "the GPU cannot be used: " + *cause;
  } else {
    backend.reason = "every rank has a GPU";
  }
  if (share.idle_cores > 0) {
    backend.warnings.push_back(
        "the launcher's binding leaves " + std::to_string(share.idle_cores) + " core(s) of this node idle" +
        (backend.on_gpu ? ", which could decode pictures and update offloaded state" : "") +
        "; mpirun --bind-to none lets the ranks share them");
  }
  if (backend.on_gpu) {
    add_host_beside_gpu(world, backend);
    return backend;
  }

  world.run_or_fail_all([&] { backend.device = make_host_device({backend.threads, world.local_size()}); });
  backend.clock = std::make_unique<timeline::HostClock>();
  backend.collectives = comm::make_mpi_collectives(world, *backend.device);
  return backend;
}

}  // namespace dalle
