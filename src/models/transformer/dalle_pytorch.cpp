#include "models/transformer/dalle_pytorch.hpp"

#include <cmath>

namespace dalle::models {
namespace {

constexpr int64_t kHiddenPerDim = 4;
/// Under QK-norm, a score is the cosine times this.
constexpr float kCosineScale = 8;

float initial_layer_scale(int64_t layer) {
  return layer < 18 ? nn::kOrdinaryLayerScale : layer < 24 ? 1e-5F : 1e-6F;
}

/// A layer's two branches, and the cores in them. Each wrapper module adds a ".fn".
struct Modules {
  Modules(const std::string& name, const TransformerConfig& config, int64_t layer) {
    const std::string both =
        name + (config.reversible ? ".layers.blocks." : ".layers.layers.") + std::to_string(layer);
    const char* shift = config.shift_tokens ? ".fn.fn" : "";
    first = both + (config.reversible ? ".f.net" : ".0");
    second = both + (config.reversible ? ".g.net" : ".1");
    attention = first + ".fn.fn.fn" + shift;
    feed_forward = second + ".fn.fn" + shift;
  }

  std::string first;
  std::string second;
  std::string attention;
  std::string feed_forward;
};

std::vector<StoredPart> table(const std::string& name, const TransformerConfig& config, int64_t layer) {
  const auto [first, second, attention, feed_forward] = Modules(name, config, layer);
  const nn::Init from_stream = nn::fan_in_init(config.dim);
  const nn::Init from_heads = nn::fan_in_init(config.heads * config.dim_head);
  const nn::Init from_hidden = nn::fan_in_init(kHiddenPerDim * config.dim);
  const nn::Init scale{nn::Init::constant, initial_layer_scale(layer)};
  const nn::Shape scale_shape{1, 1, config.dim};
  using enum StoredPart::Part;
  return {
      {qkv, {attention + ".to_qkv"}, from_stream},
      {attention_out, {attention + ".to_out.0"}, from_heads, from_heads},
      {attention_scale, {first + ".scale"}, scale, {}, scale_shape},
      {attention_norm, {first + ".fn.norm"}},
      {attention_post_norm, {first + ".fn.norm_out"}},
      {up, {feed_forward + ".net.0"}, from_stream, from_stream},
      {down, {feed_forward + ".net.3"}, from_hidden, from_hidden},
      {feed_forward_scale, {second + ".scale"}, scale, {}, scale_shape},
      {feed_forward_norm, {second + ".fn.norm"}},
      {feed_forward_post_norm, {second + ".fn.norm_out"}},
  };
}

}  // namespace

BlockArchitecture dalle_pytorch_blocks(const std::string& name, const TransformerConfig& config,
                                       bool qk_norm) {
  // Attention divides the product of the two lengths by the square root of a head's width.
  const float qk_length = std::sqrt(kCosineScale * std::sqrt(static_cast<float>(config.dim_head)));
  return {.table = std::bind_front(table, name, config),
          .hidden_dim = kHiddenPerDim * config.dim,
          .activation = FeedForward::Activation::geglu,
          .recompute_norms = true,
          .qk_length = qk_norm ? std::optional(qk_length) : std::nullopt};
}

std::string dalle_pytorch_attention_name(const std::string& name, const TransformerConfig& config,
                                         int64_t layer) {
  return Modules(name, config, layer).attention;
}

}  // namespace dalle::models
