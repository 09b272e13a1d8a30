#include "compat/pretrained_vae_files.hpp"

#include "base/error.hpp"
#include "compat/pretrained_vaes.hpp"
#include "compat/vqgan_yaml.hpp"
#include "config/text.hpp"
#include "io/fs/file_system.hpp"

namespace dalle {
namespace {

namespace fs = std::filesystem;

constexpr const char* kVqganClass = "VQGanVAE";
constexpr const char* kOpenAiClass = "OpenAIDiscreteVAE";
constexpr const char* kFirstOpenAiWeight = "blocks.input.w";
/// What all published models were trained on, and the only size that DALLE-pytorch gives them.
constexpr int64_t kUsualSize = 256;

io::ModelView view_of(const char* format, const std::string& architecture, const io::TensorMap& tensors,
                      int64_t image_size) {
  const auto vae = make_pretrained_vae(architecture, tensors, {.image_size = image_size});
  return {.format = format,
          .attributes = pretrained_attributes(architecture, vae->shape()),
          .tensors = checked_weights(tensors, vae->parameters())};
}

/// Passes over what only training needs, such as the discriminator.
io::ModelView vqgan_view(const io::TensorMap& all, const fs::path& yaml) {
  io::TensorMap tensors;
  for (const char* part : {"encoder.", "quant_conv.", "quantize.", "post_quant_conv.", "decoder."})
    tensors.merge(io::with_prefix(io::under_prefix(all, part), part));
  if (tensors.contains("quantize.used")) throw InputError("its codes are remapped, which cannot be read");
  const int64_t size = yaml.empty() ? kUsualSize : check_vqgan_yaml(yaml, vqgan_config(tensors));
  return view_of("taming-transformers VQGAN", stored::kVqgan, tensors, size);
}

io::ModelView openai_view(const io::TensorMap& tensors) {
  return view_of("OpenAI dVAE", stored::kOpenAiVae, tensors, kUsualSize);
}

/// The other of OpenAI's two files has the same name, but for one word.
fs::path partner_of(const fs::path& path, const std::string& own, const std::string& other) {
  std::string name = path.filename();
  const std::size_t word = name.rfind(own);
  return path.parent_path() /
         (word == std::string::npos ? other + ".pkl" : name.replace(word, own.size(), other));
}

io::ModelView import_openai_pair(const io::TensorFile& named) {
  const io::TensorMap own = io::tensors_of(named.root);
  // The decoder starts with a 1 by 1 convolution.
  const io::TensorView::Shape& first = own.at(kFirstOpenAiWeight).shape();
  const bool is_encoder = !first.empty() && first.back() > 1;
  const fs::path path = is_encoder ? partner_of(named.path, "encoder", "decoder")
                                   : partner_of(named.path, "decoder", "encoder");
  if (!io::path_exists(path))
    throw InputError("its other half, " + path.string() + ", is missing; " +
                     where_to_get(stored::kOpenAiVae));
  const io::TensorFile partner = io::open_tensor_file(path);
  io::TensorMap tensors = io::with_prefix(own, is_encoder ? "enc." : "dec.");
  tensors.merge(io::with_prefix(io::tensors_of(partner.root), is_encoder ? "dec." : "enc."));
  io::ModelView view = openai_view(tensors);
  view.verify = [one = named.verify, other = partner.verify] {
    one();
    other();
  };
  return view;
}

std::optional<io::ModelView> import_folder(const fs::path& folder) {
  for (const char* name : {"encoder.pkl", "decoder.pkl"}) {
    if (!io::path_exists(folder / name)) continue;
    const io::TensorFile file = io::open_tensor_file(folder / name);
    if (io::tensors_of(file.root).contains(kFirstOpenAiWeight)) return import_openai_pair(file);
  }
  return std::nullopt;
}

}  // namespace

std::optional<io::ModelView> import_pretrained_vae(const ModelSource& source) {
  if (source.file == nullptr) return import_folder(source.path);
  const io::PythonValue* state = source.file->root.find("state_dict");
  const io::TensorMap tensors = io::tensors_of(state != nullptr ? *state : source.file->root);
  if (tensors.contains("encoder.conv_in.weight")) return vqgan_view(tensors, source.vae_config);
  if (state == nullptr && tensors.contains(kFirstOpenAiWeight)) return import_openai_pair(*source.file);
  if (tensors.contains(std::string("enc.") + kFirstOpenAiWeight)) return openai_view(tensors);
  return std::nullopt;
}

io::ModelView import_wrapped_vae(const WrappedVae& vae, const ModelSource& source) {
  if (vae.class_name == kVqganClass)
    return vqgan_view(io::under_prefix(vae.tensors, "model."), source.vae_config);
  if (vae.class_name == kOpenAiClass) return openai_view(vae.tensors);
  throw InputError("a VAE of the class " + config::excerpt(vae.class_name) + " cannot be read");
}

std::optional<WrappedVae> wrap_pretrained_vae(const StoredModel& vae) {
  if (!vae.checkpoint.has_attribute(stored::kArchitecture)) return std::nullopt;
  const io::TensorMap tensors = vae.checkpoint.tensors(stored::kWeights);
  if (vae.checkpoint.string(stored::kArchitecture) == stored::kVqgan)
    return WrappedVae{kVqganClass, io::with_prefix(tensors, "model.")};
  return WrappedVae{kOpenAiClass, tensors};
}

}  // namespace dalle
