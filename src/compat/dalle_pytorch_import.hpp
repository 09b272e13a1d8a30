#pragma once

#include <optional>

#include "compat/importing.hpp"

namespace dalle {

/// DALLE-pytorch's dalle.pt and vae.pt.
std::optional<io::ModelView> import_dalle_pytorch(const ModelSource& source);

/// What a dalle.pt holds, wherever it was found.
struct DalleParts {
  io::PythonValue header;  ///< With `hparams`, and perhaps `vae_params`, `vae_class_name` and `version`.
  io::TensorMap weights;
  /// Adam's state_dict or None, and the model's, whose order numbers the parameters there.
  io::PythonValue adam;
  io::PythonValue ordered_weights;
};

io::ModelView import_dalle(const DalleParts& parts, const ModelSource& source);

}  // namespace dalle
