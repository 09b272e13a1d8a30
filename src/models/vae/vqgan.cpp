#include "models/vae/vqgan.hpp"

#include <algorithm>
#include <utility>

namespace dalle::models {

using nn::Activation;
using nn::FeatureMaps;
using nn::Pass;
using std::to_string;

/// Declares layers and appends them to one half of the network.
class Vqgan::Builder {
 public:
  Builder(nn::ParameterSet& parameters, std::vector<Layer>& layers, int64_t width)
      : parameters_(parameters), layers_(layers), width_(width) {}

  void convolution(const std::string& name, int64_t out, int64_t kernel) {
    append(declare(name, std::exchange(width_, out), out, kernel));
  }

  void residual_block(const std::string& name, int64_t out) {
    const int64_t in = std::exchange(width_, out);
    std::optional<nn::Convolution> shortcut;
    if (in != out) shortcut = declare(name + ".nin_shortcut", in, out, 1);
    layers_.emplace_back([shortcut, norm1 = nn::add_group_norm(parameters_, name + ".norm1", in),
                          conv1 = declare(name + ".conv1", in, out, 3),
                          norm2 = nn::add_group_norm(parameters_, name + ".norm2", out),
                          conv2 = declare(name + ".conv2", out, out, 3)](Pass& pass, FeatureMaps&& x) {
      FeatureMaps branch = convolve(pass, group_norm(pass, x, norm1, Activation::swish), conv1);
      branch = group_norm(pass, branch, norm2, Activation::swish);
      if (shortcut) x = convolve(pass, x, *shortcut);
      return convolve_onto(pass, branch, conv2, std::move(x));
    });
  }

  void attention(const std::string& name) {
    const auto square = [&](const char* part) { return declare(name + part, width_, width_, 1); };
    layers_.emplace_back([norm = nn::add_group_norm(parameters_, name + ".norm", width_), q = square(".q"),
                          k = square(".k"), v = square(".v"),
                          out = square(".proj_out")](Pass& pass, FeatureMaps&& x) {
      const FeatureMaps y = group_norm(pass, x, norm, Activation::none);
      const FeatureMaps mixed =
          spatial_attention(pass, convolve(pass, y, q), convolve(pass, y, k), convolve(pass, y, v));
      return convolve_onto(pass, mixed, out, std::move(x));
    });
  }

  void level(const std::string& name, const VqganConfig::Level& level, int64_t blocks) {
    for (int64_t block = 0; block < blocks; ++block) {
      residual_block(name + ".block." + to_string(block), level.width);
      if (level.attention) attention(name + ".attn." + to_string(block));
    }
  }

  void middle(const std::string& name) {
    residual_block(name + ".block_1", width_);
    attention(name + ".attn_1");
    residual_block(name + ".block_2", width_);
  }

  void downsample(const std::string& name) {
    append(nn::add_convolution(
        parameters_, parameters_.add_unit(), name,
        {.in = width_, .out = width_, .kernel = 3, .stride = 2, .extra_padding = 1, .fast = true}));
  }

  void upsample(const std::string& name) {
    layers_.emplace_back(nn::upsample);
    convolution(name, width_, 3);
  }

  void ending(const std::string& half, int64_t out) {
    layers_.emplace_back(
        [norm = nn::add_group_norm(parameters_, half + ".norm_out", width_)](
            Pass& pass, const FeatureMaps& x) { return group_norm(pass, x, norm, Activation::swish); });
    convolution(half + ".conv_out", out, 3);
  }

 private:
  nn::Convolution declare(const std::string& name, int64_t in, int64_t out, int64_t kernel) {
    return nn::add_convolution(parameters_, parameters_.add_unit(), name,
                               {.in = in, .out = out, .kernel = kernel, .padding = kernel / 2, .fast = true});
  }

  void append(const nn::Convolution& convolution) {
    layers_.emplace_back(
        [convolution](Pass& pass, const FeatureMaps& x) { return convolve(pass, x, convolution); });
  }

  nn::ParameterSet& parameters_;
  std::vector<Layer>& layers_;
  int64_t width_;
};

Vqgan::Vqgan(VqganConfig config) : config_(std::move(config)) {
  check_divides(config_.factor(), config_.image_size);
  build_encoder();
  codebook_ = parameters_.add_matrix(parameters_.add_unit(),
                                     config_.gumbel ? "quantize.embed.weight" : "quantize.embedding.weight",
                                     {config_.num_tokens, config_.embed_dim}, {nn::Init::normal, 1});
  if (config_.gumbel) {
    to_logits_ = nn::add_convolution(parameters_, parameters_.add_unit(), "quantize.proj",
                                     {.in = config_.embed_dim, .out = config_.num_tokens, .fast = true});
  }
  build_decoder();
}

void Vqgan::build_encoder() {
  Builder add(parameters_, encoder_, config_.channels);
  add.convolution("encoder.conv_in", config_.first_width, 3);
  for (std::size_t level = 0; level < config_.levels.size(); ++level) {
    const std::string name = "encoder.down." + to_string(level);
    add.level(name, config_.levels[level], config_.num_res_blocks);
    if (level + 1 < config_.levels.size()) add.downsample(name + ".downsample.conv");
  }
  add.middle("encoder.mid");
  add.ending("encoder", config_.z_channels);
  add.convolution("quant_conv", config_.embed_dim, 1);
}

void Vqgan::build_decoder() {
  Builder add(parameters_, decoder_, config_.embed_dim);
  add.convolution("post_quant_conv", config_.z_channels, 1);
  add.convolution("decoder.conv_in", config_.levels.back().width, 3);
  add.middle("decoder.mid");
  for (int64_t level = std::ssize(config_.levels) - 1; level >= 0; --level) {
    const std::string name = "decoder.up." + to_string(level);
    add.level(name, config_.levels[level], config_.num_res_blocks + 1);
    if (level > 0) add.upsample(name + ".upsample.conv");
  }
  add.ending("decoder", config_.channels);
}

CoderShape Vqgan::shape() const {
  return {config_.image_size, config_.channels, config_.image_size / config_.factor(), config_.num_tokens};
}

FeatureMaps Vqgan::latents(Pass& pass, const Tensor& pixels) const {
  FeatureMaps x{{normalized(pass.device(), pixels, {0.5F}, {0.5F})}, config_.image_size};
  for (const Layer& layer : encoder_) x = layer(pass, std::move(x));
  return x;
}

nn::Var Vqgan::scores(Pass& pass, const Tensor& pixels) const {
  const FeatureMaps z = latents(pass, pixels);
  return to_logits_ ? convolve(pass, z, *to_logits_).pixels : nearness_to_codes(pass, z.pixels, codebook_);
}

nn::Var Vqgan::run_decoder(Pass& pass, std::span<const int32_t> codes) const {
  FeatureMaps x{embed(pass, {{codebook_, {codes.begin(), codes.end()}}}), shape().grid_side};
  for (const Layer& layer : decoder_) x = layer(pass, std::move(x));
  return x.pixels;
}

std::vector<float> Vqgan::to_pixels(std::vector<float> values) const {
  for (float& value : values) value = (std::clamp(value, -1.0F, 1.0F) + 1) / 2;
  return values;
}

}  // namespace dalle::models
