#include "recipes/dalle/dalle_objective.hpp"

namespace dalle {

void run_dalle(models::Dalle& model, std::span<const int32_t> text, std::span<const int32_t> image,
               const Passes& passes, const LossTotals& totals) {
  const models::Dalle::LossWeights weights = model.loss_weights(passes.batch_size);
  const int64_t text_length = model.config().layout.text_length;
  const int64_t image_length = model.config().layout.image_length();
  passes.run([&](nn::Pass& pass, comm::Range part) {
    model.loss(pass, text.subspan(part.first * text_length, part.count * text_length),
               image.subspan(part.first * image_length, part.count * image_length),
               totals.term(0, weights.text), totals.term(1, weights.image));
  });
}

double dalle_loss(const models::Dalle& model, std::span<const double> totals, int64_t batch_size) {
  const models::Dalle::LossWeights weights = model.loss_weights(batch_size);
  return weights.text * totals[0] + weights.image * totals[1];
}

std::vector<Metric> dalle_loss_parts(const models::Dalle& model, std::span<const double> totals,
                                     int64_t batch_size) {
  const models::SequenceLayout& layout = model.config().layout;
  return {{"text_loss", totals[0] / static_cast<double>(batch_size * layout.text_length)},
          {"image_loss", totals[1] / static_cast<double>(batch_size * layout.image_length())}};
}

void RandomTokenObjective::accumulate_gradients(int64_t step, const Passes& passes,
                                                const LossTotals& totals) {
  const models::Tokens batch = random_tokens(model_.config(), step, passes.own().first, passes.own().count);
  run_dalle(model_, batch.text, batch.image, passes, totals);
}

}  // namespace dalle
