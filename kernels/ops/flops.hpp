#pragma once

#include "kernels/ops/operation.hpp"

namespace dalle {

/// The multiplications and additions of a product, an attention or a convolution, and 0 for all other
/// operations. It reads shapes only.
double matrix_flops(const Operation& operation);

/// The same without what an operation computes a second time, as the utilisation of a GPU is usually counted.
double model_flops(const Operation& operation);

}  // namespace dalle
