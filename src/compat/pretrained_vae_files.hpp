#pragma once

#include <optional>

#include "compat/importing.hpp"
#include "compat/stored_model.hpp"

/// The files of taming-transformers' VQGAN and of OpenAI's dVAE.
namespace dalle {

/// A VQGAN's checkpoint with its YAML file, or OpenAI's two pickled modules.
std::optional<io::ModelView> import_pretrained_vae(const ModelSource& source);

/// A VAE as a dalle.pt holds it.
struct WrappedVae {
  std::string class_name;  ///< "VQGanVAE" or "OpenAIDiscreteVAE".
  io::TensorMap tensors;   ///< Without "vae.", so "model.*", or "enc.*" and "dec.*".
};

/// `source` is the DALL-E model that carries it.
io::ModelView import_wrapped_vae(const WrappedVae& vae, const ModelSource& source);

/// The reverse. Nothing for a DiscreteVAE.
std::optional<WrappedVae> wrap_pretrained_vae(const StoredModel& vae);

}  // namespace dalle
