#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "nn/transformer_layers.hpp"

namespace dalle::models {

struct TransformerConfig {
  int64_t dim = 0;
  int64_t depth = 0;
  int64_t heads = 0;
  int64_t dim_head = 0;
  float attn_dropout = 0;
  float ff_dropout = 0;
  bool reversible = false;
  bool sandwich_norm = false;
  bool shift_tokens = false;
  /// Labels, repeated over the layers. Layers with one label have the same projections. Empty for no sharing.
  std::vector<std::string> shared_attn_ids;
  std::vector<std::string> shared_ff_ids;
};

/// The first layer that has the same label as `layer`, where `ids` repeats over the layers.
int64_t first_sharer(const std::vector<std::string>& ids, int64_t layer);

/// DALLE-pytorch's stack of attention and gated feed-forward branches, each behind a norm and a learnt scale.
class Transformer {
 public:
  /// Turns a layer's queries, keys and values into its attended values, over a whole sequence or from a
  /// cache.
  using Attend = std::function<nn::Var(int64_t layer, const nn::Var& qkv)>;
  /// Token shift of a branch's normalised input. Each layer has two branches.
  using Shift = std::function<nn::Var(int64_t branch, const nn::Var& x)>;

  Transformer(nn::ParameterSet& parameters, const std::string& name, const TransformerConfig& config);

  /// x has `length` rows for each sample. In training, `attend` and `shift` may be called again in the
  /// backward pass, so they own what they capture. `shift` is needed only with shift_tokens.
  nn::Var forward(nn::Pass& pass, nn::Var x, int64_t length, const Attend& attend,
                  const Shift& shift = {}) const;

  /// What the names of a layer's attention projections start with.
  std::string attention_name(int64_t layer) const { return core_name(2 * layer); }

 private:
  struct Branch {
    int64_t number = 0;
    /// The core, which layers may share. Attention's first projection has no bias.
    nn::Linear expand;
    nn::Linear contract;
    nn::Parameter scale;
    nn::LayerNorm norm;
    std::optional<nn::LayerNorm> norm_out;
    float dropout = 0;

    int64_t layer() const { return number / 2; }
    bool attends() const { return number % 2 == 0; }
    std::vector<nn::Parameter> trained() const;
    /// stream + scale * norm_out(core(shift(norm(x))))
    nn::Var apply(nn::Pass& pass, const nn::Var& x, const nn::Var& stream, int64_t length,
                  const Attend& attend, const Shift& shift) const;
  };

  std::string branch_name(int64_t branch) const;
  std::string core_name(int64_t branch) const;
  void add_core(nn::ParameterSet& parameters, Branch& branch) const;

  std::string name_;
  TransformerConfig config_;
  std::vector<Branch> branches_;
};

}  // namespace dalle::models
