#pragma once

#include "models/dalle/dalle.hpp"
#include "models/dalle/random_tokens.hpp"
#include "train/objective.hpp"

/// DALL-E's loss over a batch of tokens, for training, validation, the self-test and the benchmarks.
namespace dalle {

/// Takes a rank's samples through the passes. Totals 0 and 1 are the text's and the image's cross-entropy.
void run_dalle(models::Dalle& model, std::span<const int32_t> text, std::span<const int32_t> image,
               const Passes& passes, const LossTotals& totals);

double dalle_loss(const models::Dalle& model, std::span<const double> totals, int64_t batch_size);
/// The mean cross-entropy of a text token and of an image token.
std::vector<Metric> dalle_loss_parts(const models::Dalle& model, std::span<const double> totals,
                                     int64_t batch_size);

/// DALL-E on random tokens, whose key is the step.
class RandomTokenObjective : public Objective {
 public:
  explicit RandomTokenObjective(const models::DalleConfig& config) : model_(config) {}

  nn::ParameterSet& parameters() override { return model_.parameters(); }
  void accumulate_gradients(int64_t step, const Passes& passes, const LossTotals& totals) override;
  double loss(std::span<const double> totals, int64_t batch_size) const override {
    return dalle_loss(model_, totals, batch_size);
  }
  std::vector<Metric> details(std::span<const double> totals, int64_t batch_size) override {
    return dalle_loss_parts(model_, totals, batch_size);
  }
  std::vector<std::string> sample_names() const override { return {}; }

 private:
  models::Dalle model_;
};

}  // namespace dalle
