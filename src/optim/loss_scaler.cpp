#include "optim/loss_scaler.hpp"

#include <algorithm>

namespace dalle::optim {

void LossScaler::after_clean_step() {
  if (options_.consecutive || options_.fixed) state_.credit = options_.hysteresis;
  if (options_.fixed) return;
  if (state_.clean_steps > 0 && state_.clean_steps % options_.window == 0) {
    state_.scale *= 2;
    state_.credit = options_.hysteresis;
  }
  ++state_.clean_steps;
}

bool LossScaler::after_overflow() {
  state_.clean_steps = 0;
  if (state_.credit > 1) {
    --state_.credit;
    return true;
  }
  if (options_.fixed || state_.scale <= options_.min_scale) return false;
  state_.scale = std::max(state_.scale / 2, options_.min_scale);
  return true;
}

}  // namespace dalle::optim
