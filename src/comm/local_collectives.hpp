#pragma once

#include <memory>

#include "comm/collectives.hpp"
#include "kernels/device.hpp"

namespace dalle::comm {

/// For a job of one rank: copies on its device, with no library and no network.
std::unique_ptr<Collectives> make_local_collectives(Device& device);

}  // namespace dalle::comm
