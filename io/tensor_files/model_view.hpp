#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "io/hdf5/attributes.hpp"
#include "io/tensor_files/tensor_view.hpp"

namespace dalle::io {

/// A model in another format, in a checkpoint's terms. CheckpointReader reads it like any checkpoint.
struct ModelView {
  std::filesystem::path path;  ///< For messages.
  std::string format;          ///< For people: "DALLE-pytorch checkpoint".
  Attributes attributes;
  std::map<std::string, std::string> texts;
  TensorMap tensors;  ///< As "model/NAME" and, if Adam's state is there, "optimizer/exp_avg[_sq]/NAME".
  /// Opens the VAE that it carries, if it carries one. A VQGAN may need its YAML file; the path is empty
  /// when the user named none.
  std::function<ModelView(const std::filesystem::path& vae_config)> vae;
  /// Checks whatever checksums the format has.
  std::function<void()> verify;
};

}  // namespace dalle::io
