#pragma once

#include <cstdint>
#include <span>

/// Checksums of a token file's rows that do not depend on integer types, padding or compression. Files store
/// these values, so the functions can never change.
namespace dalle::io {

std::uint64_t image_checksum(std::span<const std::int32_t> ids);
/// Adds a caption to those of its picture. Start with 0.
std::uint64_t add_caption_checksum(std::uint64_t earlier, std::span<const std::int32_t> ids);

/// Of consecutive rows. Parts join to the same value wherever the rows were cut, into files or among ranks.
struct RowsChecksum {
  std::int64_t rows = 0;
  std::uint64_t value = 0;

  void add_row(std::uint64_t image, std::uint64_t captions);
  void append(const RowsChecksum& more);
  bool operator==(const RowsChecksum&) const = default;
};

}  // namespace dalle::io
