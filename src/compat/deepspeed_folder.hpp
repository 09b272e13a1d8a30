#pragma once

#include <optional>

#include "compat/importing.hpp"

/// The folder NAME-ds-cp that DALLE-pytorch writes under DeepSpeed: auxiliary.pt with the hparams, a folder
/// for each saved step, `latest`, and perhaps the fp32 weights that the user's zero_to_fp32.py has added.
namespace dalle {

/// `path` itself, unless it is a missing NAME.pt beside a NAME-ds-cp: ZeRO's later stages write only that.
std::filesystem::path or_deepspeed_folder(const std::filesystem::path& path);

/// The folder with the auxiliary.pt of a model that was read from one.
std::optional<std::filesystem::path> deepspeed_folder_of(const io::ModelView& model);

/// The source is the folder, one step's folder, auxiliary.pt, or a file of weights within.
std::optional<io::ModelView> import_deepspeed_folder(const ModelSource& source);

}  // namespace dalle
