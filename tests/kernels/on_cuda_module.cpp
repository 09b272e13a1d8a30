// The very module that the program loads, which also keeps a second copy of the kernels out of the archive.

#include <cstdio>

#include "base/error.hpp"
#include "kernels/device_under_test.hpp"
#include "runtime/gpu_choice.hpp"

std::unique_ptr<dalle::Device> dalle::test::make_device_under_test() {
  const comm::CudaModule& module = load_cuda_module();
  try {
    module.visible_gpus();
  } catch (const Error& error) {
    std::printf("Skipped: %s\n", error.what());
    return nullptr;
  }
  return module.open(0, comm::kDefaultStallSeconds);
}
