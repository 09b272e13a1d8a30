#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "base/timeline.hpp"
#include "comm/world.hpp"

namespace dalle {

/// A few steps of the first ranks, in the Trace Event format that Perfetto opens.
class Trace {
 public:
  /// Collective, which gives the ranks one origin of time.
  explicit Trace(const comm::World& world);

  void add(std::int64_t step, std::chrono::steady_clock::time_point start,
           const std::vector<timeline::Stretch>& stretches);
  /// On rank 0, the file's text. Collective.
  std::string gather() const;

 private:
  const comm::World& world_;
  std::chrono::steady_clock::time_point origin_;
  std::string events_;
};

const char* name_of(timeline::Activity activity);

/// Whether a file that starts so is a trace of ours.
bool is_trace(std::string_view start);

}  // namespace dalle
