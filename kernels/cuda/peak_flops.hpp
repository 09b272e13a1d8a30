#pragma once

#include <optional>
#include <string>

#include "kernels/core/tensor.hpp"

namespace dalle::cuda {

/// NVIDIA's figure for the card of this name: dense, with sums in fp32. None for a part of a card (MIG).
std::optional<double> peak_flops(std::string card_name, DType operands);

}  // namespace dalle::cuda
