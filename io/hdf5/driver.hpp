#pragma once

#include <cstdint>
#include <functional>

#include "io/hdf5/library.hpp"

/// Errors that may pass are retried below HDF5, or by opening a file afresh. No other call may be repeated: a
/// failed read leaves half an object in HDF5's cache, which then denies that a dataset exists. The caller
/// holds the Lock.
namespace dalle::io::hdf5 {

/// HDF5's plain driver, with reads that are retried.
hid_t retrying_driver(const Place& place);

/// For H5Fopen and H5Fcreate, which must be the last use of the library in `call`.
std::int64_t retried(const std::function<std::int64_t()>& call);

}  // namespace dalle::io::hdf5
