#pragma once

#include <string>

#include "runtime/backend.hpp"
#include "runtime/console.hpp"

namespace dalle {

/// What every task runs in. All ranks run the same task code.
struct Context {
  const comm::World& world;
  const Backend& backend;
  Console& console;
  /// The program's name, release and commit.
  std::string version;

  Device& device() const { return *backend.device; }
  comm::Collectives& collectives() const { return *backend.collectives; }
};

}  // namespace dalle
