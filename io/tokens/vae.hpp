#pragma once

#include <filesystem>

#include "io/hdf5/hdf5.hpp"
#include "io/tensor_files/model_view.hpp"

/// The VAE that a token file carries, under /vae.
namespace dalle::io {

/// Adds the attributes and tensors of `vae` to `file`, which is being written at `path`.
void write_carried_vae(hdf5::File& file, const std::filesystem::path& path, const ModelView& vae);

bool has_carried_vae(const hdf5::File& file);

/// Whether `path` is an HDF5 file that carries a VAE in this way.
bool is_token_file_with_vae(const std::filesystem::path& path);

/// Throws InputError if there is none, or its description is damaged.
ModelView read_carried_vae(const std::filesystem::path& path);

}  // namespace dalle::io
