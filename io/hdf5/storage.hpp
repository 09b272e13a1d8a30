#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "io/hdf5/library.hpp"
#include "io/hdf5/virtual.hpp"

namespace dalle::io::hdf5 {

/// Reads a dataset's values, and refuses those that are not there, for which HDF5 would give a fill value and
/// no error. The caller holds the Lock.
class Storage {
 public:
  /// `dataset` must outlive this.
  Storage(hid_t dataset, Place place);

  /// Fills all of `values`, whose layout is `memory`. `rows` names the selection in messages.
  void read(hid_t selection, hid_t memory, std::span<std::int64_t> values, const Place& rows);

  /// Looks up the chunks of `selection`, or only the last if it has more than `most_chunks`.
  void check(hid_t selection, std::int64_t most_chunks);

 private:
  /// How far a walk through virtual datasets has come. Sources may overlap, so each level can multiply it.
  struct Walk {
    int depth;
    std::int64_t& sources;
  };

  void check_part(hid_t selection, std::int64_t most_chunks, Walk walk);
  void check_contiguous() const;
  void check_chunks(hid_t selection, std::int64_t most_chunks) const;
  bool has_chunk(const Shape& start) const;
  void read_part(hid_t selection, hid_t memory, std::int64_t* values, const Place& rows, Walk walk);
  Walk deeper(Walk walk) const;

  hid_t dataset_;
  Place place_;
  Shape chunk_;  // Empty unless it is chunked.
  std::optional<VirtualSources> sources_;
};

}  // namespace dalle::io::hdf5
