#pragma once

#include "optim/optimizer.hpp"

namespace dalle::optim {

struct AdamOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
};

/// PyTorch's AdamW, in two groups: the units whose weights decay, and the others.
Optimizer adamw(const AdamOptions& options = {});

}  // namespace dalle::optim
