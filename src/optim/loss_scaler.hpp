#pragma once

#include <cstdint>

namespace dalle::optim {

struct LossScalerOptions {
  double initial_scale = 65536;
  double min_scale = 1;
  std::int64_t window = 1000;
  std::int64_t hysteresis = 2;
  /// Whether a clean step forgives the overflows before it.
  bool consecutive = false;
  /// The scale stays at `initial_scale`, and `hysteresis` overflows in a row end the run.
  bool fixed = false;
};

/// DeepSpeed's dynamic loss scale, which keeps fp16 gradients between underflow and overflow.
class LossScaler {
 public:
  struct State {
    double scale = 1;
    /// Overflows to go until the scale halves, this one included.
    std::int64_t credit = 1;
    std::int64_t clean_steps = 0;
  };

  explicit LossScaler(const LossScalerOptions& options)
      : options_(options), state_{options.initial_scale, options.hysteresis, 0} {}

  double scale() const { return options_.fixed ? options_.initial_scale : state_.scale; }
  void after_clean_step();
  /// False if the scale should fall and is already the lowest.
  bool after_overflow();

  State& state() { return state_; }

 private:
  LossScalerOptions options_;
  State state_;
};

}  // namespace dalle::optim
