#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "io/hdf5/library.hpp"

namespace dalle::io::hdf5 {

/// The sources of a virtual dataset. HDF5 passes over one that it cannot open, for whatever reason, so they
/// are opened here instead. The caller holds the Lock.
class VirtualSources {
 public:
  /// `dataset` must outlive this. Throws InputError if the sources are too few to fill it.
  VirtualSources(hid_t dataset, Place place);

  std::int64_t count() const { return std::ssize(mappings_); }

  /// For each source that holds some of `selection`, gives that part as selections of the source and of
  /// `memory`, which has an element for each of `selection`'s.
  using Visit = std::function<void(const Dataset& source, hid_t source_part, hid_t memory_part)>;
  void visit(hid_t selection, hid_t memory, const Visit& visit);

 private:
  struct Mapping {
    std::size_t number;
    Handle target;
    std::int64_t first_row;
    std::int64_t last_row;
  };
  struct Source {
    std::size_t number;
    Dataset dataset;
    Handle selection;
  };
  std::filesystem::path find_file(const Mapping& mapping) const;
  Source open(const Mapping& mapping) const;

  hid_t dataset_;
  Place place_;
  Handle properties_;
  std::vector<Mapping> mappings_;
  std::optional<Source> latest_;  // The only one that stays open, since there may be thousands.
};

}  // namespace dalle::io::hdf5
