#pragma once

#include <string>
#include <vector>

#include "data/picture_source.hpp"

namespace dalle::data {

/// The file beside a picture, in a folder or shard. Without bytes it has no captions.
struct CaptionFile {
  std::string name;
  std::string bytes;

  /// Throws InputError with the name.
  std::vector<std::string> captions(const SourceOptions& options) const;

  /// Version 0.1.0 guessed at an encoding other than UTF-8, made a caption of each line of a JSON string, and
  /// took JSON with a NaN for damaged.
  bool was_misread(const SourceOptions& options) const;
};

}  // namespace dalle::data
