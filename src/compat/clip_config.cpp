#include "compat/clip_config.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/limits.hpp"

namespace dalle {
namespace {

using config::Settings;
using std::int64_t;

constexpr std::array kSizeKeys{"model.dim_text",       "model.dim_image",        "model.dim_latent",
                               "model.text_enc_depth", "model.visual_enc_depth", "model.visual_patch_size",
                               "data.image_size",      "text.max_length"};

struct Preset {
  std::string_view arch;
  std::array<int64_t, kSizeKeys.size()> sizes;
};

constexpr std::array<Preset, 5> kPresets{{{"vitb32", {512, 768, 512, 12, 12, 32, 224, 77}},
                                          {"vitb16", {512, 768, 512, 12, 12, 16, 224, 77}},
                                          {"vitl14", {768, 1024, 768, 12, 24, 14, 224, 77}},
                                          {"openai", {512, 768, 512, 12, 12, 32, 224, 77}},
                                          {"dalle_pytorch", {512, 512, 512, 6, 6, 32, 256, 256}}}};

constexpr std::array kOpenAiKeys{"model.text_mlp_dim",   "model.visual_mlp_dim", "model.hidden_act",
                                 "model.layer_norm_eps", "model.bos_token_id",   "model.eos_token_id"};

struct TowerKeys {
  const char* dim;
  const char* depth;
  const char* heads;
  const char* mlp_dim;
};
constexpr TowerKeys kText{"model.dim_text", "model.text_enc_depth", "model.text_heads", "model.text_mlp_dim"};
constexpr TowerKeys kVisual{"model.dim_image", "model.visual_enc_depth", "model.visual_heads",
                            "model.visual_mlp_dim"};

void fill_in(Settings& settings, std::string_view key, config::Value value) {
  if (!settings.has(key)) settings.set(key, std::move(value));
}

std::string stated(const Settings& settings, const std::string& key) {
  return key + " = " + std::to_string(settings.integer(key));
}

void check_divides(const Settings& settings, const char* part, const char* whole) {
  if (settings.integer(whole) % settings.integer(part) != 0)
    throw InputError(stated(settings, whole) + " must be a multiple of " + stated(settings, part));
}

void fill_in_openai(Settings& settings) {
  for (const TowerKeys& tower : {kText, kVisual}) {
    fill_in(settings, tower.heads, std::max<int64_t>(settings.integer(tower.dim) / 64, 1));
    fill_in(settings, tower.mlp_dim, 4 * settings.integer(tower.dim));
    check_divides(settings, tower.heads, tower.dim);
  }
  fill_in(settings, "model.hidden_act", std::string("quick_gelu"));
  fill_in(settings, "model.layer_norm_eps", 1e-5);
  if (settings.integer("text.max_length") < 3)
    throw InputError(stated(settings, "text.max_length") +
                     " leaves no room between the start and end ids; use 3 or more");
}

void fill_in_dalle_pytorch(Settings& settings) {
  for (const TowerKeys& tower : {kText, kVisual}) fill_in(settings, tower.heads, int64_t{8});
  for (const std::string key : kOpenAiKeys) {
    if (settings.has(key))
      throw InputError(key + " belongs to OpenAI's network, but model.arch is \"dalle_pytorch\"; remove it");
  }
}

void fill_in_per_channel(Settings& settings, const std::string& key, const std::vector<double>& openai_rgb,
                         double neutral) {
  const int64_t channels = settings.integer("model.channels");
  fill_in(settings, key, names_openai_network(settings) && channels == 3 ? openai_rgb : std::vector{neutral});
  const int64_t count = std::ssize(settings.reals(key));
  if (count != 1 && count != channels)
    throw InputError(key + " has " + std::to_string(count) + " values, but " +
                     stated(settings, "model.channels"));
}

std::vector<float> per_channel(const Settings& settings, std::string_view key) {
  const std::vector<double> given = settings.reals(key);
  std::vector<float> values(given.begin(), given.end());
  values.resize(settings.integer("model.channels"), values.front());
  return values;
}

models::TowerConfig tower_config(const Settings& settings, const TowerKeys& keys) {
  return {settings.integer(keys.dim), settings.integer(keys.depth), settings.integer(keys.heads),
          settings.has(keys.mlp_dim) ? settings.integer(keys.mlp_dim) : 0};
}

int64_t vocabulary_of(const Settings& settings) {
  if (settings.has("model.num_text_tokens")) return settings.integer("model.num_text_tokens");
  if (settings.has("text.tokenizer"))
    throw InputError("set model.num_text_tokens to the size of text.tokenizer's vocabulary");
  return settings.integer("text.vocab_size") + (names_openai_network(settings) ? 2 : 0);
}

std::int32_t marker(const Settings& settings, const std::string& key, int64_t vocabulary, int64_t from_end) {
  const int64_t id = settings.has(key) ? settings.integer(key) : vocabulary - from_end;
  if (id < 0 || id >= vocabulary)
    throw InputError(key + " = " + std::to_string(id) + " is outside the vocabulary of " +
                     std::to_string(vocabulary) + " ids");
  return static_cast<std::int32_t>(id);
}

}  // namespace

bool names_openai_network(const Settings& settings) { return settings.text("model.arch") != "dalle_pytorch"; }

void fill_in_clip_settings(Settings& settings) {
  const Preset& preset = *std::ranges::find(kPresets, settings.text("model.arch"), &Preset::arch);
  for (std::size_t index = 0; index < kSizeKeys.size(); ++index)
    fill_in(settings, kSizeKeys.at(index), preset.sizes.at(index));
  check_divides(settings, "model.visual_patch_size", "data.image_size");

  const bool openai = names_openai_network(settings);
  (openai ? fill_in_openai : fill_in_dalle_pytorch)(settings);
  fill_in(settings, "model.resize_filter", std::string(openai ? "bicubic" : "bilinear"));
  fill_in_per_channel(settings, "model.normalization_mean", {0.48145466, 0.4578275, 0.40821073}, 0);
  fill_in_per_channel(settings, "model.normalization_std", {0.26862954, 0.26130258, 0.27577711}, 1);
}

std::optional<std::string> assume_open_clip_activation(Settings& settings) {
  if (!names_openai_network(settings) || settings.has("model.hidden_act")) return std::nullopt;
  settings.set("model.hidden_act", std::string("gelu"));
  return "does not name its activation, so it gets open_clip's default, the exact GELU. For weights "
         R"(from OpenAI's, put {"model_cfg": {"quick_gelu": true}} in open_clip_config.json beside it)";
}

std::string matching_arch(const Settings& settings) {
  for (const Preset& preset : std::span(kPresets).first(3)) {
    if (std::ranges::equal(preset.sizes, kSizeKeys, {}, {},
                           [&](const char* key) { return settings.integer(key); }))
      return std::string(preset.arch);
  }
  return "openai";
}

models::ClipConfig clip_config(Settings settings) {
  fill_in_clip_settings(settings);
  models::ClipConfig config{.text = tower_config(settings, kText),
                            .visual = tower_config(settings, kVisual),
                            .dim_latent = settings.integer("model.dim_latent"),
                            .num_text_tokens = vocabulary_of(settings),
                            .text_length = settings.integer("text.max_length"),
                            .image_size = settings.integer("data.image_size"),
                            .patch_size = settings.integer("model.visual_patch_size"),
                            .channels = settings.integer("model.channels"),
                            .mean = per_channel(settings, "model.normalization_mean"),
                            .deviation = per_channel(settings, "model.normalization_std")};
  limits::kSequence.check("data.image_size = " + std::to_string(config.image_size) +
                              " at model.visual_patch_size = " + std::to_string(config.patch_size),
                          config.picture_length());
  if (!names_openai_network(settings)) return config;
  config.network = models::ClipNetwork::openai;
  config.quick_gelu = settings.text("model.hidden_act") == "quick_gelu";
  config.layer_norm_epsilon = static_cast<float>(settings.real("model.layer_norm_eps"));
  config.start_token = marker(settings, "model.bos_token_id", config.num_text_tokens, 2);
  config.end_token = marker(settings, "model.eos_token_id", config.num_text_tokens, 1);
  if (config.start_token == config.end_token)
    throw InputError("model.bos_token_id and model.eos_token_id are both " +
                     std::to_string(config.end_token) + ", so every caption would end at its start");
  return config;
}

io::PictureShape clip_picture_shape(const Settings& settings) {
  return {static_cast<int>(settings.integer("data.image_size")),
          static_cast<int>(settings.integer("model.channels")),
          settings.text("model.resize_filter") == "bicubic" ? io::Filter::kBicubic : io::Filter::kBilinear};
}

}  // namespace dalle
