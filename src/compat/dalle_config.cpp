#include "compat/dalle_config.hpp"

namespace dalle {

models::DalleConfig dalle_config(const config::Settings& settings) {
  std::vector<models::AttentionType> attn_types;
  for (const std::string& name : settings.texts("model.attn_types"))
    attn_types.push_back(models::attention_type(name));
  const auto labels = [&](const char* key) {
    return settings.has(key) ? settings.texts(key) : std::vector<std::string>();
  };
  return {.transformer = {.dim = settings.integer("model.dim"),
                          .depth = settings.integer("model.depth"),
                          .heads = settings.integer("model.heads"),
                          .dim_head = settings.integer("model.dim_head"),
                          .attn_dropout = static_cast<float>(settings.real("model.attn_dropout")),
                          .ff_dropout = static_cast<float>(settings.real("model.ff_dropout")),
                          .reversible = settings.flag("model.reversible"),
                          .sandwich_norm = settings.flag("model.sandwich_norm"),
                          .shift_tokens = settings.flag("model.shift_tokens"),
                          .shared_attn_ids = labels("model.shared_attn_ids"),
                          .shared_ff_ids = labels("model.shared_ff_ids")},
          .layout = {.text_length = settings.integer("text.max_length"),
                     .grid_rows = settings.integer("model.image_rows"),
                     .grid_cols = settings.integer("model.image_columns")},
          .num_text_tokens = settings.integer("model.num_text_tokens"),
          .num_image_tokens = settings.integer("model.num_image_tokens"),
          .attn_types = std::move(attn_types),
          .rotary_emb = settings.flag("model.rotary_emb"),
          .share_input_output_emb = settings.flag("model.share_input_output_emb"),
          .loss_img_weight = settings.real("model.loss_img_weight"),
          .stable = settings.flag("model.stable"),
          .qk_norm = settings.flag("model.qk_norm"),
          .null_cond_prob = static_cast<float>(settings.real("model.null_cond_prob"))};
}

}  // namespace dalle
