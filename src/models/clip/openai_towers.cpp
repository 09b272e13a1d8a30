// Tensors have the names and shapes of Hugging Face's CLIPModel, and start as OpenAI's text tower does.

#include <cmath>
#include <utility>

#include "kernels/attention_pattern.hpp"
#include "models/clip/towers.hpp"
#include "nn/clip_layers.hpp"
#include "nn/replay.hpp"
#include "nn/transformer_layers.hpp"

namespace dalle::models {
namespace {

constexpr nn::Init kZeros{nn::Init::constant, 0};

nn::Init normal_for(int64_t fan_in) { return {nn::Init::normal, 1 / std::sqrt(static_cast<float>(fan_in))}; }

nn::LayerNorm add_norm(nn::ParameterSet& parameters, const std::string& name, const ClipConfig& clip,
                       int64_t width) {
  nn::LayerNorm norm = nn::add_layer_norm(parameters, name, width);
  norm.epsilon = clip.layer_norm_epsilon;
  return norm;
}

nn::Linear add_dense(nn::ParameterSet& parameters, int unit, const std::string& name, int64_t in, int64_t out,
                     nn::Init init) {
  return {parameters.add_matrix(unit, name + ".weight", {out, in}, init),
          parameters.add_vector(name + ".bias", {out}, kZeros)};
}

struct Layer {
  Layer(nn::ParameterSet& parameters, const std::string& name, const ClipConfig& clip,
        const TowerConfig& tower)
      : attention_norm(add_norm(parameters, name + ".layer_norm1", clip, tower.dim)),
        mlp_norm(add_norm(parameters, name + ".layer_norm2", clip, tower.dim)) {
    const int64_t dim = tower.dim;
    const nn::Init into_stream = normal_for(2 * tower.depth * dim);
    const auto qkv_names = [&](const std::string& suffix) {
      return std::vector{name + ".self_attn.q_proj." + suffix, name + ".self_attn.k_proj." + suffix,
                         name + ".self_attn.v_proj." + suffix};
    };
    int unit = parameters.add_unit();
    to_qkv = {parameters.add_stack(unit, qkv_names("weight"), {dim, dim}, normal_for(dim)),
              parameters.add_stack(unit, qkv_names("bias"), {dim}, kZeros)};
    to_out = add_dense(parameters, unit, name + ".self_attn.out_proj", dim, dim, into_stream);
    unit = parameters.add_unit();
    expand = add_dense(parameters, unit, name + ".mlp.fc1", dim, tower.mlp_dim, normal_for(2 * dim));
    contract = add_dense(parameters, unit, name + ".mlp.fc2", tower.mlp_dim, dim, into_stream);
  }

  nn::LayerNorm attention_norm;
  nn::Linear to_qkv;
  nn::Linear to_out;
  nn::LayerNorm mlp_norm;
  nn::Linear expand;
  nn::Linear contract;
};

/// A transformer, and the norm and projection of one position of each sample.
class Tower {
 public:
  struct Names {
    std::string model;
    std::string final_norm;
    std::string projection;
  };

  Tower(nn::ParameterSet& parameters, const Names& names, const ClipConfig& clip, const TowerConfig& tower)
      : heads_(tower.heads),
        head_dim_(clip.head_dim(tower)),
        quick_gelu_(clip.quick_gelu),
        final_norm_(add_norm(parameters, names.model + "." + names.final_norm, clip, tower.dim)) {
    for (int64_t index = 0; index < tower.depth; ++index)
      layers_.emplace_back(parameters, names.model + ".encoder.layers." + std::to_string(index), clip, tower);
    projection_ = parameters.add_matrix(parameters.add_unit(), names.projection + ".weight",
                                        {clip.dim_latent, tower.dim}, normal_for(tower.dim));
  }

  /// `pooled` has the row of x that stands for each sample.
  nn::Var forward(nn::Pass& pass, nn::Var x, int64_t length, bool causal, std::vector<int32_t> pooled) const {
    const ops::AttentionShape shape{std::ssize(pooled), length, heads_, head_dim_};
    for (const Layer& layer : layers_) {
      x = recomputed(pass, x, [&pass, &layer, shape, causal](const nn::Var& stream) {
        nn::Var y = project(pass, layer_norm(pass, stream, layer.attention_norm), layer.to_qkv.weight);
        y = attention(pass, add_bias(pass, y, layer.to_qkv.bias, false), shape,
                      full_attention(shape.length, causal));
        return residual(pass, stream, project(pass, y, layer.to_out.weight), layer.to_out.bias, {}, {});
      });
      x = recomputed(pass, x, [&pass, &layer, quick = quick_gelu_](const nn::Var& stream) {
        nn::Var y = project(pass, layer_norm(pass, stream, layer.mlp_norm), layer.expand.weight);
        y = gelu(pass, y, layer.expand.bias, quick);
        return residual(pass, stream, project(pass, y, layer.contract.weight), layer.contract.bias, {}, {});
      });
    }
    x = select_rows(pass, x, std::move(pooled));
    return project_to_fp32(pass, layer_norm(pass, x, final_norm_), projection_);
  }

 private:
  int64_t heads_;
  int64_t head_dim_;
  bool quick_gelu_;
  std::vector<Layer> layers_;
  nn::LayerNorm final_norm_;
  nn::Parameter projection_;
};

class OpenAiTowers : public Towers {
 public:
  OpenAiTowers(nn::ParameterSet& parameters, const ClipConfig& config)
      : config_(config),
        text_(parameters, {"text_model", "final_layer_norm", "text_projection"}, config, config.text),
        visual_(parameters, {"vision_model", "post_layernorm", "visual_projection"}, config, config.visual),
        first_norm_(add_norm(parameters, "vision_model.pre_layrnorm", config, config.visual.dim)) {
    int unit = parameters.add_unit();
    tokens_ = parameters.add_matrix(unit, "text_model.embeddings.token_embedding.weight",
                                    {config.num_text_tokens, config.text.dim}, {nn::Init::normal, 0.02F});
    text_positions_ = parameters.add_matrix(unit, "text_model.embeddings.position_embedding.weight",
                                            {config.text_length, config.text.dim}, {nn::Init::normal, 0.01F});
    unit = parameters.add_unit();
    const int64_t dim = config.visual.dim;
    patches_ = parameters.add_matrix(unit, "vision_model.embeddings.patch_embedding.weight",
                                     {dim, config.channels, config.patch_size, config.patch_size},
                                     nn::fan_in_init(config.patch_width()), 3);
    patch_positions_ = parameters.add_matrix(unit, "vision_model.embeddings.position_embedding.weight",
                                             {config.picture_length(), dim}, normal_for(dim));
    class_token_ = parameters.add_vector("vision_model.embeddings.class_embedding", {dim}, normal_for(dim));
  }

  nn::Var text(nn::Pass& pass, std::span<const int32_t> text) const override {
    std::vector<int32_t> lengths;  // up to and with the first end id
    for (auto row = text.begin(); row != text.end(); row += config_.text_length)
      lengths.push_back(
          static_cast<int32_t>(std::find(row, row + config_.text_length - 1, config_.end_token) - row + 1));

    const int64_t length = computed_length(lengths, config_.text_length);
    std::vector<int32_t> ids;
    std::vector<int32_t> ends;
    for (int64_t sample = 0; sample < std::ssize(lengths); ++sample) {
      const auto row = text.subspan(sample * config_.text_length, lengths[sample]);
      ids.insert(ids.end(), row.begin(), row.end());
      ids.resize((sample + 1) * length, nn::kNoRow);
      ends.push_back(static_cast<int32_t>(sample * length + lengths[sample] - 1));
    }
    nn::Var x = nn::embed(
        pass, {{tokens_, std::move(ids)}, {text_positions_, position_ids(std::ssize(lengths), length)}});
    return text_.forward(pass, std::move(x), length, true, std::move(ends));
  }

  nn::Var pictures(nn::Pass& pass, const nn::Var& patches) const override {
    const int64_t length = config_.picture_length();
    const int64_t batch = patches.value.rows() / length;
    std::vector<int32_t> class_ids(batch * length, nn::kNoRow);
    std::vector<int32_t> class_rows;
    for (int64_t row = 0; row < batch * length; row += length) {
      class_ids[row] = 0;
      class_rows.push_back(static_cast<int32_t>(row));
    }
    nn::Var x = project_to_fp32(pass, patches, patches_);
    x = add(pass,
            nn::embed(pass, {{patch_positions_, position_ids(batch, length)},
                             {class_token_, std::move(class_ids)}}),
            x);
    return visual_.forward(pass, layer_norm_to_fp32(pass, x, first_norm_), length, false,
                           std::move(class_rows));
  }

 private:
  ClipConfig config_;
  Tower text_;
  Tower visual_;
  nn::LayerNorm first_norm_;
  nn::Parameter tokens_;
  nn::Parameter text_positions_;
  nn::Parameter patches_;
  nn::Parameter patch_positions_;
  nn::Parameter class_token_;
};

}  // namespace

std::unique_ptr<Towers> make_openai_towers(nn::ParameterSet& parameters, const ClipConfig& config) {
  return std::make_unique<OpenAiTowers>(parameters, config);
}

}  // namespace dalle::models
