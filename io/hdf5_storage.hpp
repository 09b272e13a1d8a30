#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "io/hdf5_library.hpp"
#include "io/hdf5_virtual.hpp"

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
  void check(hid_t selection, std::int64_t most_chunks, int depth = 0);

 private:
  void check_contiguous() const;
  void check_chunks(hid_t selection, std::int64_t most_chunks) const;
  bool has_chunk(const Shape& start) const;
  void read_part(hid_t selection, hid_t memory, std::int64_t* values, const Place& rows, int depth);
  int deeper(int depth) const;

  hid_t dataset_;
  Place place_;
  Shape chunk_;  // Empty unless it is chunked.
  std::optional<VirtualSources> sources_;
};

}  // namespace dalle::io::hdf5
