#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "config/settings.hpp"
#include "data/picture_source.hpp"
#include "io/tokens/source_marks.hpp"
#include "runtime/context.hpp"

/// Notices other pixels or captions under the same names.
namespace dalle {

/// What is read of the samples that earlier marks do not vouch for.
struct Reading {
  bool all_captions = false;
  /// With their captions: all of small data, and an evenly spread part of large data.
  bool some_pictures = false;
};

struct SourceCheck {
  io::MarkList marks;  ///< On rank 0.
  /// The first difference from the earlier marks, which names the sample; empty if there is none.
  std::string change;
  /// Whether the earlier marks still serve, stamps and all.
  bool is_current = false;
  /// Of every sample's key and captions, with Reading::all_captions.
  std::string captions_fingerprint;
};

/// Marks each sample and compares it with `earlier`, if there are such marks. A sample whose files have kept
/// their sizes and times is not read. Collective.
SourceCheck check_source(const Context& context, const config::Settings& settings,
                         const data::PictureSource& source, data::Captions captions, Reading reading,
                         const std::optional<io::StoredMarks>& earlier);

/// The marks in a file, on every rank. Damaged ones get a warning and count as none. Collective.
std::optional<io::StoredMarks> open_marks(const Context& context, const std::filesystem::path& file);

/// How many of its pictures can be read without holding up the first step.
int64_t affordable_pictures(const data::PictureSource& source);

/// Neither is 0. What cannot be read has a checksum too.
std::uint64_t picture_checksum(const data::PictureSource& source, std::int64_t index);
std::uint64_t captions_checksum(const data::PictureSource& source, std::int64_t index,
                                const std::string& key);
constexpr std::uint64_t kUnreadablePicture = 1;
/// In place of the checksum of a picture that does not matter, such as one without a caption.
constexpr std::uint64_t kUnusedPicture = 2;

}  // namespace dalle
