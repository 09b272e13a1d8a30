#include "io/tensor_files/tensor_file.hpp"

#include <algorithm>

#include "io/fs/file_system.hpp"
#include "io/tensor_files/byte_cursor.hpp"
#include "io/tensor_files/flat_files.hpp"
#include "io/tensor_files/torch_file.hpp"
#include "io/tensor_files/zip.hpp"

namespace dalle::io {
namespace {

namespace fs = std::filesystem;
using Format = TensorFile::Format;

/// The pickled number with which PyTorch's older format starts, after the pickle's own header.
constexpr std::string_view kLegacyMagic = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";

std::string first_bytes(const fs::path& path) {
  const File file(path, File::Mode::kRead);
  ByteCursor bytes(file, 0, 64, "its start");
  return bytes.take(bytes.left());
}

std::string why_unknown(const fs::path& path) {
  if (!is_file(path)) return path_exists(path) ? "it is not a file" : "there is no such file";
  const std::string start = first_bytes(path);
  if (start.empty()) return "it is empty";
  if (start.starts_with("version https://git-lfs"))
    return "it is only a pointer of Git LFS; run git lfs pull";
  if (start.starts_with('<')) return "it is a web page, which a failed download may have left";
  if (start.starts_with("\x89HDF")) return "it is HDF5, but not a model that export wrote";
  return "it is not a checkpoint, nor a file of PyTorch or safetensors";
}

TensorFile read_as(Format format, const fs::path& path) {
  if (format == Format::torch_zip) return read_torch_zip(path);
  if (format == Format::torch_legacy) return read_torch_legacy(path);
  return format == Format::safetensors ? read_safetensors(path) : read_hdf5_tensors(path);
}

}  // namespace

std::optional<Format> tensor_file_format(const fs::path& path) {
  if (!is_file(path)) return std::nullopt;
  const std::string start = first_bytes(path);
  // Safetensors starts with a length, which may look like anything, but is far below 2^32.
  if (start.size() > 8 && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5)) return Format::safetensors;
  if (start.starts_with(zip::kMemberSignature)) return Format::torch_zip;
  if (start.starts_with('\x80') && start.find(kLegacyMagic) != std::string::npos) return Format::torch_legacy;
  if (start.starts_with("\x89HDF") && has_tensor_header(path)) return Format::hdf5;
  return std::nullopt;
}

TensorFile open_tensor_file(const fs::path& path) {
  return naming_file(path, [&] {
    const std::optional<Format> format = tensor_file_format(path);
    if (!format) throw InputError(why_unknown(path));
    TensorFile file = read_as(*format, path);
    file.path = path;
    file.format = *format;
    file.verify = [path, verify = std::move(file.verify)] { naming_file(path, verify); };
    return file;
  });
}

std::string message_about(const fs::path& path, std::string message) {
  // A damaged file's names may hold anything, and must not steer the terminal.
  std::ranges::replace_if(message, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; }, '?');
  const bool named = message.starts_with(path.string() + ":") || message.starts_with(path.string() + " ");
  return named ? message : path.string() + ": " + message;
}

}  // namespace dalle::io
