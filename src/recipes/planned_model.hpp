#pragma once

#include <memory>
#include <optional>

#include "config/settings.hpp"
#include "io/tokens/token_file.hpp"
#include "models/dalle/dalle.hpp"
#include "models/vae/image_coder.hpp"
#include "train/memory/dry_run.hpp"

namespace dalle {

/// A DALL-E preview draws so many pictures for each of so many prompts.
constexpr int64_t kPreviewPrompts = 8;
constexpr int64_t kPreviewsPerPrompt = 4;

/// Sets the vocabularies, the grid and, where it is left open, the text's length.
void record_token_format(const io::TokenFormat& format, config::Settings& settings);

/// A forward pass on made-up samples, for a dry run.
void dry_run_dalle(const models::DalleConfig& config, nn::Pass& pass, int64_t samples,
                   const LossTotals& totals);

/// What `plan` knows of a training task's model, with no device and no other rank.
struct PlannedModel {
  std::shared_ptr<void> owner;  // of the workload's parameters
  Workload workload;
  /// Host memory for the loader's blocks of rows.
  int64_t loader_bytes = 0;
  std::optional<int64_t> training_samples;
  /// Of DALL-E: the VAE that it keeps on the device, if that can be opened, and one preview picture.
  std::shared_ptr<models::ImageCoder> vae;
  int64_t picture_bytes = 0;
  int64_t picture_tokens = 0;

  int64_t vae_bytes() const { return vae ? vae->parameters().count() * size_of(DType::fp32) : 0; }
  /// The activations with which the VAE decodes so many pictures.
  int64_t vae_decoding_bytes(int64_t pictures) const;
};

/// Completes the settings from train.init_from and the token files. Those need not exist if the settings
/// state the vocabularies, the grid and the text's length. Throws InputError.
PlannedModel planned_model(config::Settings& settings, int ranks);

}  // namespace dalle
