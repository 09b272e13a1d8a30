#include "models/dalle/decoder.hpp"

#include <algorithm>
#include <utility>

namespace dalle::models {

int64_t decoding_bytes(const DalleConfig& config, DType precision) {
  const TransformerConfig& transformer = config.transformer;
  const int64_t inner = transformer.heads * transformer.dim_head;
  const int64_t shifted = transformer.shift_tokens ? config.layout.grid_cols * transformer.dim : 0;
  const int64_t cached = 2 * transformer.depth * (config.layout.input_length() * inner + shifted);
  const int64_t live = config.layout.first_image_position() * (18 * transformer.dim + 4 * inner);
  const int64_t logits = 2 * std::max(config.text_vocabulary(), config.num_image_tokens);
  return cached * size_of(precision) + (live + logits) * size_of(DType::fp32);
}

DalleDecoder::DalleDecoder(Dalle& model, nn::PassRunner passes, std::span<const int32_t> text)
    : model_(model),
      passes_(std::move(passes)),
      batch_(std::ssize(text) / model.config().layout.text_length) {
  read(model.text_inputs(text), model.config().layout.first_image_position());
}

DalleDecoder::DalleDecoder(Dalle& model, nn::PassRunner passes, int64_t batch)
    : model_(model), passes_(std::move(passes)), batch_(batch) {
  read(std::vector(batch, Dalle::kStartToken), 1);
}

void DalleDecoder::advance(std::span<const int32_t> tokens) {
  std::vector<int32_t> ids(tokens.begin(), tokens.end());
  if (position_ < model_.config().layout.first_image_position()) {
    for (int32_t& id : ids) id = model_.text_input(id, position_ - 1);
  }
  read(ids, 1);
}

void DalleDecoder::read(std::span<const int32_t> ids, int64_t count) {
  passes_([&](nn::Pass& pass) {
    if (position_ == 0) {
      device_ = &pass.device();
      cache_ = model_.make_cache(pass, batch_);
    }
    logits_ = model_.next_logits(pass, ids, position_, count, cache_);
  });
  position_ += count;
}

}  // namespace dalle::models
