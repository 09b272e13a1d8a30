#pragma once

#include "base/error.hpp"

namespace dalle {

/// The file system did not answer, as with ESTALE, EIO, EMFILE, ENOMEM or EACCES: exit code 1. That says
/// nothing about the file, so it must never be taken for absence, for damage or for a bad sample.
class FileSystemError : public Error {
 public:
  using Error::Error;
};

}  // namespace dalle
