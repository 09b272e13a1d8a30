#include "config/compat/scripts.hpp"

#include <algorithm>

namespace dalle::config {
namespace {

ScriptFlag on(std::string_view name, std::string_view key, std::string_view value = "true") {
  return {.name = name, .key = key, .when_on = value, .is_switch = true};
}
ScriptFlag idle(std::string_view name, std::string_view notice) { return {.name = name, .notice = notice}; }
ScriptFlag idle_switch(std::string_view name, std::string_view notice) {
  return {.name = name, .notice = notice, .is_switch = true};
}

using Flags = std::vector<ScriptFlag>;

Flags operator+(Flags first, const Flags& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// clang-format off
Flags trainer_flags() {
  constexpr std::string_view kLauncher = "mpirun or srun starts the ranks, and ZeRO is built in (zero.stage)";
  return {{"epochs", "train.epochs"},
          {"batch_size", "train.batch_size"},
          {"learning_rate", "optimizer.learning_rate"},
          idle("distributed_backend", kLauncher),
          idle("distr_backend", kLauncher),
          idle_switch("deepspeed", kLauncher),
          idle_switch("deepspeed_mpi", kLauncher),
          idle("local_rank", kLauncher)};
}

Flags text_flags() {
  constexpr std::string_view kByContent = "a tokenizer's kind is recognised from its file";
  return {{"bpe_path", "text.tokenizer"}, idle_switch("hug", kByContent), idle_switch("chinese", kByContent)};
}

Flags vqgan_flags() {
  return {on("taming", "vae.pretrained", "taming"), {"vqgan_model_path", "vae.path"}, {"vqgan_config_path", "vae.config"}};
}

/// What the trainers of text and pictures share.
Flags captioned_trainer_flags() {
  constexpr std::string_view kWandb = "the run writes TensorBoard files, which `wandb sync` uploads";
  return trainer_flags() + text_flags() +
         Flags{{"wds", "data.wds"},
               on("truncate_captions", "text.truncate_captions"),
               {"text_seq_len", "text.max_length"},
               on("fp16", "train.precision", "fp16"),
               on("amp", "train.precision", "fp16"),
               {"ga_steps", "train.gradient_accumulation_steps"},
               {"clip_grad_norm", "train.clip_grad_norm"},
               {"save_every_n_steps", "checkpoint.every"},
               {"keep_n_checkpoints", "checkpoint.keep"},
               idle("wandb_name", kWandb),
               idle("wandb_entity", kWandb)};
}

Script train_dalle() {
  return {"train_dalle.py", Task::train_dalle,
          captioned_trainer_flags() + vqgan_flags() +
          Flags{{"image_text_folder", "data.source"},
                {"random_resize_crop_lower_ratio", "data.resize_ratio"},
                {"vae_path", "vae.path"},
                {"dalle_path", "train.init_from"},
                {"dalle_output_file_name", "output"},
                on("lr_decay", "optimizer.schedule", "plateau"),
                {"dim", "model.dim"},
                {"depth", "model.depth"},
                {"heads", "model.heads"},
                {"dim_head", "model.dim_head"},
                {"ff_dropout", "model.ff_dropout"},
                {"attn_dropout", "model.attn_dropout"},
                {"loss_img_weight", "model.loss_img_weight"},
                {"attn_types", "model.attn_types"},
                {"shared_attn_ids", "model.shared_attn_ids"},
                {"shared_ff_ids", "model.shared_ff_ids"},
                on("reversible", "model.reversible"),
                on("shift_tokens", "model.shift_tokens"),
                on("rotary_emb", "model.rotary_emb"),
                on("share_input_output_emb", "model.share_input_output_emb"),
                on("stable_softmax", "model.stable"),
                idle_switch("flops_profiler", "--trace records where a step's time goes")},
          {"output=dalle", "model.rotary_emb=false", "train.precision=fp32", "text.truncate_captions=false",
           "data.resize_ratio=0.75", "vae.pretrained=openai"}};
}

Script train_vae() {
  return {"train_vae.py", Task::train_vae,
          trainer_flags() +
          Flags{{"image_folder", "data.source"},
                {"image_size", "data.image_size"},
                {"lr_decay_rate", "optimizer.lr_decay_rate"},
                {"starting_temp", "model.temperature"},
                {"temp_min", "train.temp_min"},
                {"anneal_rate", "train.anneal_rate"},
                {"num_tokens", "model.num_tokens"},
                {"num_layers", "model.num_layers"},
                {"num_resnet_blocks", "model.num_resnet_blocks"},
                {"emb_dim", "model.codebook_dim"},
                {"hidden_dim", "model.hidden_dim"},
                on("smooth_l1_loss", "model.smooth_l1_loss"),
                {"kl_loss_weight", "model.kl_div_loss_weight"},
                on("transparent", "model.channels", "4"),
                idle("num_images_save", "previews show a fixed number of pictures")},
          {"output=vae", "data.image_size=128", "model.num_tokens=8192", "model.num_resnet_blocks=2",
           "model.hidden_dim=256", "model.temperature=1", "train.anneal_rate=1e-6", "train.precision=fp32",
           "optimizer.schedule=exponential"}};
}

Script generate() {
  return {"generate.py", Task::generate,
          text_flags() + vqgan_flags() +
          Flags{{"dalle_path", "generate.model"},
                {"text", "generate.prompts"},
                {"num_images", "generate.num_images"},
                {"batch_size", "generate.batch_size"},
                {"top_k", "generate.filter_thres"},
                {"outputs_dir", "output"},
                on("gentxt", "generate.complete_prompts")},
          {"output=outputs", "generate.num_images=128", "generate.batch_size=4", "generate.filter_thres=0.9"}};
}

Flags clip_flags() {
  return captioned_trainer_flags() +
         Flags{{"dataset_dir", "data.source"},
               {"image_text_folder", "data.source"},
               {"resize_ratio", "data.resize_ratio"},
               {"log_frequency", "train.log_every"},
               {"clip_output_file_name", "train.export"},
               idle("num_workers", "pictures are decoded on the rank's own cores")};
}

Script train_clip() {
  return {"train_clip.py", Task::train_clip,
          clip_flags() +
          Flags{{"dim_text", "model.dim_text"},
                {"dim_image", "model.dim_image"},
                {"dim_latent", "model.dim_latent"},
                {"text_enc_depth", "model.text_enc_depth"},
                {"text_heads", "model.text_heads"},
                {"visual_enc_depth", "model.visual_enc_depth"},
                {"visual_heads", "model.visual_heads"},
                {"visual_image_size", "data.image_size"},
                {"visual_patch_size", "model.visual_patch_size"},
                {"channels", "model.channels"},
                idle("num_visual_tokens", "DALLE-pytorch's CLIP does not use it either")},
          {"output=clip_latest", "train.export=clip_latest.pt"}};
}

Script fastai_clip() {
  return {"the fastai example", Task::train_clip,
          clip_flags() +
          Flags{{"arch", "model.arch"},
                {"size", "data.image_size"},
                {"bs", "train.batch_size"},
                {"lr", "optimizer.learning_rate"},
                on("use_grad_check", "train.recompute"),
                idle("grad_check_nchunks", "every block is recomputed by itself")},
          {"output=clip_latest", "train.export=clip_latest.pt", "model.arch=vitb32", "train.batch_size=128",
           "optimizer.learning_rate=5e-5", "optimizer.schedule=flat_cosine", "data.resize_ratio=0.9"}};
}
// clang-format on

}  // namespace

const ScriptFlag* Script::find(std::string_view flag) const {
  const auto found = std::ranges::find(flags, flag, &ScriptFlag::name);
  return found == flags.end() ? nullptr : &*found;
}

std::span<const Script> dalle_pytorch_scripts() {
  static const std::vector<Script> scripts{train_dalle(), train_vae(), generate(), train_clip(),
                                           fastai_clip()};
  return scripts;
}

}  // namespace dalle::config
