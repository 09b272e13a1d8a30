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

void DalleDecoder::allocate(nn::Pass& pass) {
  device_ = &pass.device();
  const TransformerConfig& config = model_.config().transformer;
  const SequenceLayout& layout = model_.config().layout;
  const auto cache_part = [&] {
    return pass.device().empty(pass.precision(), batch_ * config.heads * layout.input_length(),
                               config.dim_head);
  };
  for (int64_t layer = 0; layer < config.depth; ++layer) {
    caches_.push_back({cache_part(), cache_part(), layout.input_length()});
  }
  while (config.shift_tokens && std::ssize(shift_histories_) < 2 * config.depth) {
    shift_histories_.push_back(pass.device().empty(pass.precision(), batch_ * layout.grid_cols, config.dim));
  }
}

void DalleDecoder::read(std::span<const int32_t> ids, int64_t count) {
  keys_past_prefix_.clear();
  passes_([&](nn::Pass& pass) {
    if (position_ == 0) allocate(pass);
    nn::Var x = model_.transformer_.forward(
        pass, model_.embed(pass, ids, position_, count), count,
        [&](int64_t layer, const nn::Var& qkv) { return attend(pass, layer, qkv, count); },
        [&](int64_t branch, const nn::Var& normed) { return shift(pass, branch, normed, count); });
    if (count > 1) x = select_positions(pass, x, count, count - 1, 1);
    const bool in_text = position_ + count <= model_.config().layout.text_length;
    logits_ =
        Dalle::logits_of(pass, model_.features(pass, x), in_text ? model_.text_head_ : model_.image_head_);
  });
  position_ += count;
}

nn::Var DalleDecoder::attend(nn::Pass& pass, int64_t layer, const nn::Var& projected, int64_t count) {
  Device& device = pass.device();
  const TransformerConfig& config = model_.config().transformer;
  const ops::AttentionShape shape{batch_, count, config.heads, config.dim_head};
  const nn::Var qkv = model_.head_preparation(device, position_, count)(pass, projected);
  device.run(ops::StoreKeysAndValues{
      .qkv = qkv.value, .cache = caches_[layer], .shape = shape, .first_position = position_});

  const AttentionType type = model_.config().attention_of(layer);
  if (count > 1) return attention(pass, qkv, shape, model_.pattern(device, type, count));

  const AttentionMask& mask = model_.mask(type);
  Tensor& extra_keys = keys_past_prefix_[type];
  if (!extra_keys && position_ >= mask.prefix()) extra_keys = device.upload(mask.keys_past_prefix(position_));
  nn::Var out = pass.activation(qkv.value.type(), batch_, config.heads * config.dim_head);
  device.run(ops::CachedAttention{.qkv = qkv.value,
                                  .cache = caches_[layer],
                                  .out = out.value,
                                  .shape = shape,
                                  .prefix = std::min(mask.prefix(), position_ + 1),
                                  .extra_keys = extra_keys});
  return out;
}

// Nothing crosses from the text to the picture, so reading the whole text leaves no history.
nn::Var DalleDecoder::shift(nn::Pass& pass, int64_t branch, const nn::Var& x, int64_t count) const {
  const ops::TokenGrid grid = model_.config().layout.token_grid();
  if (count > 1) return shift_tokens(pass, x, count, grid);
  pass.device().run(ops::ShiftNewToken{
      .x = x.value, .history = shift_histories_[branch], .position = position_, .grid = grid});
  return x;
}

}  // namespace dalle::models
