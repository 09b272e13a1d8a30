#include "io/tokens/row_checksum.hpp"

#include "base/random.hpp"
#include "io/fs/checksum.hpp"

namespace dalle::io {

std::uint64_t image_checksum(std::span<const std::int32_t> ids) { return checksum(std::as_bytes(ids)); }

std::uint64_t add_caption_checksum(std::uint64_t earlier, std::span<const std::int32_t> ids) {
  while (!ids.empty() && ids.back() == 0) ids = ids.first(ids.size() - 1);
  return rng::derive(earlier, checksum(std::as_bytes(ids)));
}

void RowsChecksum::add_row(std::uint64_t image, std::uint64_t captions) {
  append({1, rng::derive(image, captions)});
}

// The rows are the digits of a number, modulo 2^64.
void RowsChecksum::append(const RowsChecksum& more) {
  std::uint64_t power = 0x9E3779B97F4A7C15;
  for (std::int64_t exponent = more.rows; exponent > 0; exponent /= 2, power *= power) {
    if (exponent % 2 == 1) value *= power;
  }
  value += more.value;
  rows += more.rows;
}

}  // namespace dalle::io
