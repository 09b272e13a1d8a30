#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace dalle::models {

/// Two networks share the name. Their weights are not interchangeable.
enum class ClipNetwork { dalle_pytorch, openai };

struct TowerConfig {
  std::int64_t dim = 0;
  std::int64_t depth = 0;
  std::int64_t heads = 0;
  /// For OpenAI's network.
  std::int64_t mlp_dim = 0;
};

struct ClipConfig {
  ClipNetwork network = ClipNetwork::dalle_pytorch;
  TowerConfig text;
  TowerConfig visual;
  std::int64_t dim_latent = 0;
  std::int64_t num_text_tokens = 0;
  std::int64_t text_length = 0;
  std::int64_t image_size = 0;
  std::int64_t patch_size = 0;
  std::int64_t channels = 3;
  /// For each channel. They take pixels in [0, 1] to the network's input.
  std::vector<float> mean{0, 0, 0};
  std::vector<float> deviation{1, 1, 1};

  /// The rest is for OpenAI's network.
  bool quick_gelu = true;
  float layer_norm_epsilon = 1e-5F;
  std::int32_t start_token = 0;
  std::int32_t end_token = 0;

  bool is_openai() const { return network == ClipNetwork::openai; }
  std::int64_t head_dim(const TowerConfig& tower) const { return is_openai() ? tower.dim / tower.heads : 64; }
  std::int64_t patches_per_side() const { return image_size / patch_size; }
  std::int64_t patch_width() const { return patch_size * patch_size * channels; }
  /// OpenAI's network puts a class token before the patches.
  std::int64_t picture_length() const {
    return patches_per_side() * patches_per_side() + (is_openai() ? 1 : 0);
  }
  /// The most ids of a caption that the network reads.
  std::int64_t caption_room() const { return text_length - (is_openai() ? 2 : 0); }

  /// Appends `text_length` ids: the caption's, cut to fit, between any start and end ids, and then zeros.
  void append_text(std::span<const std::int32_t> caption, std::vector<std::int32_t>& rows) const;
};

}  // namespace dalle::models
