#pragma once

#include <memory>
#include <string>

#include "io/hdf5/attributes.hpp"
#include "io/tensor_files/tensor_view.hpp"
#include "models/vae/openai_vae.hpp"
#include "models/vae/vqgan.hpp"

/// The published image tokenizers. Their tensors alone give their sizes, in every format.
namespace dalle {

namespace stored {
/// An attribute of a VAE that is no DiscreteVAE, and its values.
constexpr const char* kArchitecture = "architecture";
constexpr const char* kVqgan = "vqgan";
constexpr const char* kOpenAiVae = "openai_dvae";
}  // namespace stored

/// These networks take pictures of any size, so one of the two is chosen by their user.
struct VaeSize {
  int64_t image_size = 0;
  int64_t grid_side = 0;  ///< Counts if image_size is 0.
};

/// Both throw InputError that names a missing or misshapen tensor.
models::VqganConfig vqgan_config(const io::TensorMap& tensors);
std::unique_ptr<models::ImageCoder> make_pretrained_vae(const std::string& architecture,
                                                        const io::TensorMap& tensors, const VaeSize& size);

/// What a stored model of that architecture records.
io::Attributes pretrained_attributes(const std::string& architecture, const models::CoderShape& shape);

/// For messages: where the published files can be had.
std::string where_to_get(const std::string& architecture);

}  // namespace dalle
