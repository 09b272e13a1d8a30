#pragma once

#include <optional>

#include "nn/pass.hpp"

namespace dalle::nn {

/// The mean of each sample's `length` rows of an fp32 x, or of its first `lengths` if that is given.
Var mean_of_positions(Pass& pass, const Var& x, int64_t length, const Tensor& lengths);

/// exp(min(logarithm, largest_logarithm))
struct LearntScale {
  Parameter logarithm;
  float largest_logarithm = 0;
};

/// Gives each row of an fp32 x the length 1, or that of the scale. A row of zeros stays as it is.
Var normalize(Pass& pass, const Var& x, const std::optional<LearntScale>& scale = {});

}  // namespace dalle::nn
