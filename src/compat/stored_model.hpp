#pragma once

#include <string>

#include "config/settings.hpp"
#include "io/checkpoint/reader.hpp"

namespace dalle {

/// Names inside a checkpoint. The Stepper adds those of the optimizer's state.
namespace stored {
constexpr const char* kConfig = "config";
constexpr const char* kDataFingerprint = "data_fingerprint";
constexpr const char* kDataPosition = "data_position";
constexpr const char* kForeign = "foreign";
constexpr const char* kKind = "kind";
constexpr const char* kLastStep = "last_step";
constexpr const char* kRanks = "ranks";
constexpr const char* kStep = "step";
constexpr const char* kTextTokenizer = "text_tokenizer";
constexpr const char* kUpdates = "updates";
constexpr const char* kVaeFingerprint = "vae_fingerprint";
constexpr const char* kVaeFolder = "vae";
constexpr const char* kWarning = "warning";
constexpr const char* kWeights = "model/";
constexpr const char* kWorkingFolder = "working_folder";
}  // namespace stored

/// "dalle", "vae" or "clip": what a training task makes.
std::string model_kind(config::Task task);

/// A checkpoint, exported file or foreign file, with the settings that it was trained under. Whatever the
/// format, it has our tensor names and the attributes `config`, `kind` and `step`.
struct StoredModel {
  io::CheckpointReader checkpoint;
  config::Settings settings;

  std::string name() const { return checkpoint.folder().string(); }
  /// Whether another program wrote it.
  bool is_foreign() const;
  bool carries_vae() const;
  /// The attribute `config` for a copy that may be handed to others: it does not name the job's working
  /// folder.
  std::string portable_config() const;
};

}  // namespace dalle
