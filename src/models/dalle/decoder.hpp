#pragma once

#include "models/dalle/dalle.hpp"
#include "nn/inference.hpp"

namespace dalle::models {

/// An upper estimate of the memory that decoding takes for each sequence: its caches, and the pass over its
/// text.
int64_t decoding_bytes(const DalleConfig& config, DType precision);

/// Runs DALL-E one position at a time, keeping every layer's keys and values and what token shift needs.
/// Each step is a pass of its own. Which weights it reads does not depend on the batch, which may be empty.
class DalleDecoder {
 public:
  /// Reads all of `text`, which is [batch, text_length] and padded with 0.
  DalleDecoder(Dalle& model, nn::PassRunner passes, std::span<const int32_t> text);
  /// Reads only the start token.
  DalleDecoder(Dalle& model, nn::PassRunner passes, int64_t batch);

  /// In fp32, for the next token: [batch, text_vocabulary()] within the text, and then
  /// [batch, num_image_tokens].
  const Tensor& logits() const { return logits_; }
  std::vector<float> download_logits() const { return device_->download<float>(logits_); }
  /// Reads one token for each sample. Within the text, 0 is padding.
  void advance(std::span<const int32_t> tokens);

 private:
  /// `count` is 1, or the whole text with its start token.
  void read(std::span<const int32_t> ids, int64_t count);

  Dalle& model_;
  nn::PassRunner passes_;
  Device* device_ = nullptr;
  int64_t batch_;
  int64_t position_ = 0;
  Transformer::Cache cache_;
  Tensor logits_;
};

}  // namespace dalle::models
