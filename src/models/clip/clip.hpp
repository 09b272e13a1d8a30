#pragma once

#include <memory>
#include <span>

#include "models/clip/towers.hpp"

namespace dalle::models {

/// Maps captions and pictures to embeddings of length 1, which point alike for a pair that belongs together.
class Clip {
 public:
  explicit Clip(ClipConfig config);

  const ClipConfig& config() const { return config_; }
  nn::ParameterSet& parameters() { return parameters_; }

  /// An fp32 row for each sample, from the rows of ids that ClipConfig makes, or from pixels as
  /// ops::NormalizePixels takes them.
  nn::Var text_embeddings(nn::Pass& pass, std::span<const int32_t> text) const;
  nn::Var picture_embeddings(nn::Pass& pass, const Tensor& pixels) const;
  /// Text embeddings times the learnt scale, so that their dot products with picture embeddings are the
  /// logits. The scale thus gets its gradient as any weight does: once for each sample, wherever that is.
  nn::Var scaled_text_embeddings(nn::Pass& pass, std::span<const int32_t> text) const;

 private:
  ClipConfig config_;
  nn::ParameterSet parameters_;
  std::unique_ptr<Towers> towers_;
  nn::Parameter log_scale_;
};

}  // namespace dalle::models
