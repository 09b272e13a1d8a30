#include "train/step_options.hpp"

#include <cmath>

#include "optim/adamw.hpp"

namespace dalle {
namespace {

optim::Decay decay_named(std::string_view name) {
  using enum optim::Decay;
  if (name == "linear" || name == "WarmupDecayLR") return linear;
  if (name == "cosine" || name == "WarmupCosineLR") return cosine;
  if (name == "flat_cosine") return flat_cosine;
  if (name == "exponential") return exponential;
  return name == "plateau" ? plateau : constant;
}

optim::ScheduleOptions schedule_options(const config::Settings& settings, int64_t steps_in_epoch,
                                        int64_t total_steps) {
  const auto integer_or = [&](const char* key, int64_t fallback) {
    return settings.has(key) ? settings.integer(key) : fallback;
  };
  const std::string name = settings.text("optimizer.schedule");
  optim::ScheduleOptions options{.learning_rate = settings.real("optimizer.learning_rate"),
                                 .min_learning_rate = settings.real("optimizer.min_learning_rate"),
                                 .decay = decay_named(name),
                                 .warmup_steps = settings.integer("optimizer.warmup_steps"),
                                 .total_steps = integer_or("optimizer.total_num_steps", total_steps),
                                 .plateau_factor = settings.real("optimizer.plateau_factor"),
                                 .plateau_patience = settings.integer("optimizer.plateau_patience"),
                                 .plateau_cooldown = settings.integer("optimizer.plateau_cooldown"),
                                 .plateau_every = integer_or("optimizer.plateau_every", steps_in_epoch),
                                 .exponential_factor = settings.real("optimizer.lr_decay_rate")};
  if (!name.starts_with("Warmup")) return options;

  const auto rate = [&](const char* ratio_key) {
    return options.decay == optim::Decay::cosine ? options.learning_rate * settings.real(ratio_key)
                                                 : settings.real("optimizer.warmup_min_lr");
  };
  options.min_learning_rate = rate("optimizer.cos_min_ratio");
  options.deepspeed = {settings.text("optimizer.warmup_type") == "log", rate("optimizer.warmup_min_ratio")};
  return options;
}

optim::LossScalerOptions scaler_options(const config::Settings& settings) {
  if (settings.has("train.loss_scale")) {
    return {.initial_scale = settings.real("train.loss_scale"),
            .hysteresis = settings.integer("train.max_skipped_steps"),
            .fixed = true};
  }
  return {.initial_scale = std::exp2(static_cast<double>(settings.integer("train.initial_scale_power"))),
          .min_scale = settings.real("train.min_loss_scale"),
          .window = settings.integer("train.loss_scale_window"),
          .hysteresis = settings.integer("train.hysteresis"),
          .consecutive = settings.flag("train.consecutive_hysteresis")};
}

}  // namespace

optim::Optimizer make_optimizer(const config::Settings& settings) {
  const std::vector<double> betas = settings.reals("optimizer.betas");
  return optim::adamw(
      {betas[0], betas[1], settings.real("optimizer.eps"), settings.real("optimizer.weight_decay")});
}

StepOptions step_options(const config::Settings& settings, int64_t training_samples, int64_t total_steps) {
  const int64_t batch_size = settings.integer("train.batch_size");
  return {.seed = static_cast<rng::Key>(settings.integer("seed")),
          .batch_size = batch_size,
          .micro_batch_size = settings.integer("train.micro_batch_size"),
          .clip_grad_norm = settings.real("train.clip_grad_norm"),
          .schedule = schedule_options(settings, ceil_div(training_samples, batch_size), total_steps),
          .scaler = scaler_options(settings),
          .max_skipped_steps = settings.integer("train.max_skipped_steps"),
          .recompute = settings.flag("train.recompute")};
}

}  // namespace dalle
