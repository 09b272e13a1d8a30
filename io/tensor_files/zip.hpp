#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "io/fs/file.hpp"

/// As much of zip as PyTorch uses: members that are not compressed, so that any range of one can be read in
/// place. Libraries for zip do not tell where those bytes lie.
namespace dalle::io::zip {

constexpr std::string_view kMemberSignature = "PK\x03\x04";

struct Member {
  std::int64_t header_offset = 0;
  std::int64_t bytes = 0;
  std::uint32_t crc = 0;
  bool compressed = false;
};

using Directory = std::map<std::string, Member>;

/// These throw InputError.
Directory read_directory(const File& file);
/// Where a member's bytes start. They all lie within the file.
std::int64_t data_offset(const File& file, const Member& member);
void verify(const File& file, const Directory& directory);

/// Always writes zip64, so that a small file and one beyond 4 GiB take the same path.
class Writer {
 public:
  explicit Writer(const File& file) : file_(file) {}

  /// Each member starts on a multiple of 64 bytes, as PyTorch needs to map it into memory.
  void begin(const std::string& name);
  void write(std::span<const std::byte> bytes);
  void end();
  void add(const std::string& name, std::string_view bytes);

  void finish();

 private:
  std::string member_header() const;
  std::string shared_fields(std::size_t extra_bytes) const;

  const File& file_;
  std::int64_t position_ = 0;
  std::string name_;
  Member member_;
  std::string directory_;
  std::int64_t members_ = 0;
};

}  // namespace dalle::io::zip
