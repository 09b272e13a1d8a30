#pragma once

#include <filesystem>

#include "models/vae/vqgan.hpp"

namespace dalle {

/// Holds a taming-transformers YAML file to the sizes that were found in the tensors, and returns the side of
/// the pictures that the model was trained on. Throws InputError that names the first key that differs.
int64_t check_vqgan_yaml(const std::filesystem::path& path, const models::VqganConfig& found);

}  // namespace dalle
