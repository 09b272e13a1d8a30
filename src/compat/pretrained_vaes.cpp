#include "compat/pretrained_vaes.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "compat/importing.hpp"
#include "config/text.hpp"
#include "io/hdf5/hdf5.hpp"

namespace dalle {
namespace {

using std::to_string;

constexpr int64_t kMostLevels = 15;

int64_t extent(const io::TensorMap& tensors, const std::string& name, std::size_t axis) {
  const auto found = tensors.find(name);
  if (found == tensors.end()) throw InputError("the tensor " + name + " is missing");
  const io::TensorView::Shape& shape = found->second.shape();
  if (shape.size() < 2 || found->second.elements() < 1)
    throw InputError("the tensor " + name + " has shape " + io::hdf5::describe(shape) +
                     ", which is no weight's");
  return shape[axis];
}

/// How many of BEFORE + number + AFTER there are, from `first` on.
int64_t count_numbered(const io::TensorMap& tensors, const std::string& before, const char* after,
                       int first) {
  int64_t count = 0;
  while (tensors.contains(before + to_string(first + count) + after)) ++count;
  return count;
}

int64_t picture_channels(const io::TensorMap& tensors, const std::string& first_weight) {
  const int64_t channels = extent(tensors, first_weight, 1);
  if (channels == 1 || channels == 3 || channels == 4) return channels;
  throw InputError("the VAE takes " + to_string(channels) + " channels, but a picture has 1, 3 or 4");
}

models::OpenAiVaeConfig openai_config(const io::TensorMap& tensors) {
  const auto half = [&](const std::string& blocks) {
    return models::OpenAiVaeConfig::Half{extent(tensors, blocks + "1.res_path.conv_4.w", 0),
                                         count_numbered(tensors, blocks, ".res_path.conv_4.w", 1)};
  };
  return {.channels = picture_channels(tensors, "enc.blocks.input.w"),
          .num_tokens = extent(tensors, "enc.blocks.output.conv.w", 0),
          .codebook_dim = extent(tensors, "dec.blocks.input.w", 0),
          .encoder = half("enc.blocks.group_1.block_"),
          .decoder = half("dec.blocks.group_4.block_")};
}

}  // namespace

models::VqganConfig vqgan_config(const io::TensorMap& tensors) {
  const bool gumbel = tensors.contains("quantize.embed.weight");
  const std::string codebook = gumbel ? "quantize.embed.weight" : "quantize.embedding.weight";
  models::VqganConfig config{
      .channels = picture_channels(tensors, "encoder.conv_in.weight"),
      .first_width = extent(tensors, "encoder.conv_in.weight", 0),
      .levels = {},
      .num_res_blocks = count_numbered(tensors, "encoder.down.0.block.", ".conv1.weight", 0),
      .z_channels = extent(tensors, "quant_conv.weight", 1),
      .embed_dim = extent(tensors, codebook, 1),
      .num_tokens = extent(tensors, codebook, 0),
      .gumbel = gumbel};
  const int64_t halvings = count_numbered(tensors, "encoder.down.", ".downsample.conv.weight", 0);
  if (halvings >= kMostLevels)
    throw InputError("the VQGAN halves a picture " + to_string(halvings) + " times");
  for (int64_t level = 0; level <= halvings; ++level) {
    const std::string name = "encoder.down." + to_string(level);
    config.levels.push_back(
        {extent(tensors, name + ".block.0.conv1.weight", 0), tensors.contains(name + ".attn.0.q.weight")});
  }
  return config;
}

std::unique_ptr<models::ImageCoder> make_pretrained_vae(const std::string& architecture,
                                                        const io::TensorMap& tensors, const VaeSize& size) {
  const auto image_size = [&](int64_t factor) {
    return size.image_size > 0 ? size.image_size : size.grid_side * factor;
  };
  if (architecture == stored::kVqgan) {
    models::VqganConfig config = vqgan_config(tensors);
    config.image_size = image_size(config.factor());
    return std::make_unique<models::Vqgan>(config);
  }
  if (architecture != stored::kOpenAiVae)
    throw NewerFormatError("this version knows no VAE of the architecture " + config::excerpt(architecture));
  models::OpenAiVaeConfig config = openai_config(tensors);
  config.image_size = image_size(models::OpenAiVaeConfig::kFactor);
  return std::make_unique<models::OpenAiVae>(config);
}

io::Attributes pretrained_attributes(const std::string& architecture, const models::CoderShape& shape) {
  const int64_t halvings = std::countr_zero(static_cast<std::uint64_t>(shape.image_size / shape.grid_side));
  io::Attributes attributes =
      model_attributes(config::Task::train_vae, {{"data.image_size", shape.image_size},
                                                 {"model.channels", shape.channels},
                                                 {"model.num_tokens", shape.num_tokens},
                                                 {"model.num_layers", std::max<int64_t>(halvings, 1)}});
  attributes[stored::kArchitecture] = architecture;
  return attributes;
}

std::string where_to_get(const std::string& architecture) {
  return "dalle_hpc never downloads. " +
         std::string(
             architecture == stored::kVqgan
                 ? "The ImageNet VQGAN with 1024 codes is at "
                   "https://heibox.uni-heidelberg.de/f/140747ba53464f49b476/?dl=1 and its YAML file at "
                   "https://heibox.uni-heidelberg.de/f/6ecf2af6c658432c8298/?dl=1; "
                   "https://github.com/CompVis/taming-transformers lists the others"
                 : "OpenAI's dVAE is https://cdn.openai.com/dall-e/encoder.pkl and "
                   "https://cdn.openai.com/dall-e/decoder.pkl, side by side in one folder");
}

}  // namespace dalle
