#include "kernels.hpp"
#include "runtime/gpu_choice.hpp"

std::unique_ptr<dalle::Device> dalle::bench::open_device(int /*threads*/) {
  return load_cuda_module().open(0, comm::kDefaultStallSeconds);
}
