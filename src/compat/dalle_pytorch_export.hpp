#pragma once

#include <optional>

#include "compat/stored_model.hpp"
#include "io/tensor_files/python_value.hpp"

namespace dalle {

/// Throws InputError for a DALL-E or a VAE that DALLE-pytorch cannot express. `vae` has the attributes of the
/// VAE that the model carries or is, and may be null.
void check_fits_dalle_pytorch(const config::Settings& settings, const io::Attributes* vae);

/// The dictionaries of DALLE-pytorch's vae.pt and dalle.pt, for a model that passes that check.
io::PythonValue vae_for_torch(const StoredModel& vae);
io::PythonValue dalle_for_torch(const StoredModel& dalle, const std::optional<StoredModel>& vae,
                                bool dotted_axial_names);

}  // namespace dalle
