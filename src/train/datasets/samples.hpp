#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "data/picture_source.hpp"
#include "data/tokens/token_dataset.hpp"
#include "runtime/context.hpp"

/// Knows a sample again, wherever it stands in the data.
namespace dalle {

/// Checksums, each 0 if unknown.
struct SampleId {
  std::uint64_t key = 0;
  std::uint64_t picture = 0;  ///< Of its file's bytes.
  std::uint64_t codes = 0;    ///< Of its image ids.
  std::uint64_t captions = 0;
  std::uint64_t picture_bytes = 0;  ///< No checksum: the file's size.

  bool operator==(const SampleId&) const = default;
};

/// The pictures of a source or of token files. No call involves another rank.
class Samples {
 public:
  virtual ~Samples() = default;

  virtual int64_t size() const = 0;
  /// How many can be read without holding up the first step.
  virtual int64_t affordable() const = 0;
  /// What is cheap to know: a source's keys and sizes, or a token file's contents. `rows` rise.
  virtual std::vector<SampleId> glance(std::span<const int64_t> rows) const = 0;
  /// Adds the rest.
  virtual void complete(std::span<const int64_t> rows, std::span<SampleId> ids) const = 0;
};

/// The arguments must outlive the result.
std::unique_ptr<Samples> samples_of(const Context& context, const data::PictureSource& source,
                                    data::Captions captions);
std::unique_ptr<Samples> samples_of(const data::TokenDataset& tokens);

/// The whole ids of rising `rows`. Collective.
std::vector<SampleId> identify(const Context& context, const Samples& samples, std::span<const int64_t> rows);
/// The same, but only `picture` and `codes` are sure to be filled in.
std::vector<SampleId> identify_contents(const Context& context, const Samples& samples,
                                        std::span<const int64_t> rows);

struct PlacedSample {
  int64_t row = 0;
  SampleId id;

  bool operator==(const PlacedSample&) const = default;
};

/// Both by rising row.
struct FoundSamples {
  std::vector<PlacedSample> samples;  ///< As they are now.
  std::vector<int64_t> copies;        ///< Other rows that have the picture of a wanted sample.
};

/// Looks through all the data for each of `wanted`: by its picture, or else by its key and captions.
/// Collective.
FoundSamples find_samples(const Context& context, const Samples& samples,
                          std::span<const PlacedSample> wanted);

}  // namespace dalle
