#pragma once

#include <memory>

#include "comm/cuda_module.hpp"

namespace dalle::comm {

/// Throws Error with the cause unless an NCCL that is new enough loads.
void require_nccl();

/// Part of the CUDA module. Collective. `device` came from cuda::open_device, and outlives the result.
std::unique_ptr<Collectives> make_nccl_collectives(Device& device, const NcclStart& start);

}  // namespace dalle::comm
