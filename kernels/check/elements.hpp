#pragma once

#include <limits>

#include "kernels/core/tensor.hpp"

/// Elements of any type in host memory. Written apart from the back ends' conversions, which it checks.
namespace dalle::check {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

double read_element(DType type, const std::byte* place);
/// Rounds to the nearest even; to 16 bits by way of fp32, as operations do.
void write_element(DType type, double value, std::byte* place);

/// The gap from a finite value of this size to the next larger one of a type.
double spacing(DType type, double size);

}  // namespace dalle::check
