#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compat/importing.hpp"
#include "config/settings.hpp"
#include "io/tensor_files/python_value.hpp"

/// Between our settings and the arguments of DALLE-pytorch's constructors, which its files call hparams.
namespace dalle {

struct ImportedHparams {
  SettingValues values;  ///< None and absent arguments give no value.
  std::vector<std::string> unknown;
};

/// `task` is train_dalle or train_vae. Throws InputError that names an argument of the wrong type.
ImportedHparams read_hparams(config::Task task, const io::PythonValue& hparams);

/// A key of [model] that is not at its default, and that no argument can express.
std::optional<std::string> key_beyond_hparams(const config::Settings& settings);

/// The arguments that rebuild the model of `settings`.
io::PythonValue write_hparams(const config::Settings& settings);

}  // namespace dalle
