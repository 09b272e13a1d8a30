#pragma once

#include "io/hdf5/attributes.hpp"
#include "io/tensor_files/tensor_file.hpp"

/// The two formats that hold named tensors and a header in JSON: safetensors, and HDF5 as export writes it.
namespace dalle::io {

using Metadata = std::map<std::string, std::string>;

/// For open_tensor_file.
TensorFile read_safetensors(const std::filesystem::path& path);
TensorFile read_hdf5_tensors(const std::filesystem::path& path);
/// Whether an HDF5 file is of this kind.
bool has_tensor_header(const std::filesystem::path& path);

/// Both write fp32.
void write_safetensors(const std::filesystem::path& path, const TensorMap& tensors, const Metadata& metadata);
/// `attributes` and `texts` are for other readers of HDF5. Ours reads only `metadata`, since HDF5 can crash
/// on a damaged string.
void write_hdf5_tensors(const std::filesystem::path& path, const TensorMap& tensors, const Metadata& metadata,
                        const Attributes& attributes, const Metadata& texts);

}  // namespace dalle::io
