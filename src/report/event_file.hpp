#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "io/image/picture.hpp"

namespace dalle {

/// A new TensorBoard event file in a folder. Each call writes and flushes whole records, or throws Error.
class EventFile {
 public:
  /// Readers drop what earlier files in the folder hold from `first_step` on, so a step shows once.
  EventFile(const std::filesystem::path& folder, std::int64_t first_step);

  void add_scalars(std::int64_t step, const std::vector<std::pair<std::string, double>>& scalars);
  /// `png` is the picture's file.
  void add_picture(std::int64_t step, const std::string& tag, const io::Picture& picture,
                   const std::string& png);

 private:
  void add_event(std::int64_t step, const std::string& fields);

  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace dalle
