#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "data/sample_order.hpp"
#include "io/checkpoint/reader.hpp"
#include "train/datasets/samples.hpp"

namespace dalle {

/// A bounded sample of the pictures that a model was trained on, by their content.
class TrainedSamples {
 public:
  /// Adds an evenly spread part of the training samples. Collective.
  void add(const Context& context, const Samples& samples, const data::HoldOut& split);
  /// False proves nothing for large data.
  bool contains(const SampleId& id) const;

 private:
  friend struct SampleRecord;
  std::set<std::uint64_t> checksums_;
};

/// Which samples a model has held out and which it has seen. Checkpoints and exported files carry it.
struct SampleRecord {
  int64_t samples = 0;  ///< Of the latest data.
  std::vector<PlacedSample> held_out;
  std::vector<int64_t> copies;  ///< Rows with held-out pictures, which are neither trained on nor measured.
  TrainedSamples trained;

  /// Nothing for a model without a record. Throws InputError if it is malformed.
  static std::optional<SampleRecord> in(const io::CheckpointReader& model);
  void write(io::CheckpointContents& contents) const;

  std::vector<int64_t> held_out_rows() const;
  data::HoldOut hold_out() const { return data::HoldOut::of(samples, held_out_rows(), copies); }
  /// Whether the data has as many samples, and the held-out pictures in their places. Collective.
  bool fits(const Context& context, const Samples& data) const;
};

}  // namespace dalle
