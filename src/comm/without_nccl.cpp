// Takes the place of nccl_collectives.cpp where CMake finds CUDA but no NCCL.

#include "base/error.hpp"
#include "comm/nccl_collectives.hpp"

namespace dalle::comm {

void require_nccl() {
  throw Error(
      "several GPUs need NCCL, and this build has none; build again with NCCL_ROOT set, or use one rank");
}

std::unique_ptr<Collectives> make_nccl_collectives(Device&, const NcclStart&) {
  require_nccl();
  return nullptr;
}

}  // namespace dalle::comm
