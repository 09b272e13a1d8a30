#include "comm/cuda_module.hpp"

#include "comm/nccl_collectives.hpp"
#include "kernels/cuda/context.hpp"
#include "kernels/cuda/cuda_device.hpp"
#include "kernels/cuda/stream_clock.hpp"

namespace dalle::comm {
namespace {

class Module : public CudaModule {
 public:
  std::vector<Gpu> visible_gpus() const override {
    std::vector<Gpu> gpus(cuda::visible_gpu_count());
    for (int index = 0; index < std::ssize(gpus); ++index) {
      const cuda::Card card = cuda::describe_card(index);
      gpus[index] = {card.name, card.uuid};
    }
    return gpus;
  }

  std::unique_ptr<Device> open(int gpu, double stall_seconds) const override {
    return cuda::open_device({.gpu = gpu, .stall_seconds = stall_seconds});
  }

  void require_nccl() const override { comm::require_nccl(); }

  std::unique_ptr<Collectives> connect(Device& device, const NcclStart& start) const override {
    return make_nccl_collectives(device, start);
  }

  std::unique_ptr<timeline::Clock> clock(Device& device) const override {
    return std::make_unique<cuda::StreamClock>(dynamic_cast<cuda::GpuDevice&>(device));
  }
};

}  // namespace
}  // namespace dalle::comm

extern "C" const dalle::comm::CudaModule* dalle_hpc_cuda_module() {
  static const dalle::comm::Module module;
  return &module;
}
