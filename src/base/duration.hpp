#pragma once

#include <chrono>
#include <optional>
#include <string_view>

namespace dalle {

inline double seconds_between(std::chrono::steady_clock::time_point start,
                              std::chrono::steady_clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return seconds_between(start, std::chrono::steady_clock::now());
}

/// Seconds, from numbers with the units d, h, m and s in that order ("3h50m", "1.5d"), or from one of SLURM's
/// forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. Nothing for any other text.
std::optional<double> parse_duration(std::string_view text);

}  // namespace dalle
