#pragma once

#include <filesystem>
#include <optional>

#include "io/tensor_files/model_view.hpp"

namespace dalle {

/// Whether `path` is an exported or foreign model file, by its first bytes.
bool is_model_file(const std::filesystem::path& path);

/// Whether `path` is for import_model: anything that exists and is not one of our runs or checkpoints.
bool needs_import(const std::filesystem::path& path);

/// Opens an exported or foreign model. Every fault is an InputError that names `path`.
io::ModelView import_model(const std::filesystem::path& path, const std::filesystem::path& vae_config);

/// The run that stands where DALLE-pytorch's scripts would have written `file`: NAME/ for NAME.pt or
/// NAME-final.pt. Nothing unless that folder holds a checkpoint.
std::optional<std::filesystem::path> run_in_place_of(const std::filesystem::path& file);

}  // namespace dalle
