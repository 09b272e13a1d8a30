#include "kernels/cuda/peak_flops.hpp"

#include <algorithm>
#include <array>
#include <string_view>

namespace dalle::cuda {
namespace {

struct Peak {
  std::string_view model;
  std::string_view variant;
  double teraflops_in_16_bits;
  double teraflops_in_fp32;
};

/// The first that matches counts.
constexpr std::array<Peak, 19> kPeaks{{{"GB200", "", 2500, 80},
                                       {"B200", "", 2250, 75},
                                       {"GH200", "", 989, 67},
                                       {"H200", "NVL", 835, 60},
                                       {"H200", "", 989, 67},
                                       {"H100", "NVL", 835, 60},
                                       {"H100", "PCIe", 756, 51},
                                       {"H100", "", 989, 67},
                                       {"A100", "", 312, 19.5},
                                       {"A40", "", 149.7, 37.4},
                                       {"A10", "", 125, 31.2},
                                       {"L40S", "", 362, 91.6},
                                       {"L40", "", 181, 90.5},
                                       {"L4", "", 121, 30.3},
                                       {"V100", "PCIE", 112, 14},
                                       {"V100", "", 125, 15.7},
                                       {"T4", "", 65, 8.1},
                                       {"RTX 4090", "", 165.2, 82.6},
                                       {"RTX 3090", "", 71, 35.6}}};

/// Words that make another card of one above.
constexpr std::array<std::string_view, 4> kOtherCards{"MIG", "Laptop", "Ti", "D"};

}  // namespace

std::optional<double> peak_flops(std::string card_name, DType operands) {
  std::ranges::replace(card_name, '-', ' ');
  card_name = ' ' + card_name + ' ';
  const auto has = [&](std::string_view words) {
    return words.empty() || card_name.find(' ' + std::string(words) + ' ') != std::string::npos;
  };
  const auto* const peak =
      std::ranges::find_if(kPeaks, [&](const Peak& each) { return has(each.model) && has(each.variant); });
  if (peak == kPeaks.end() || std::ranges::any_of(kOtherCards, has)) return std::nullopt;
  return 1e12 * (operands == DType::fp32 ? peak->teraflops_in_fp32 : peak->teraflops_in_16_bits);
}

}  // namespace dalle::cuda
