#include "base/format.hpp"

#include <array>
#include <cmath>
#include <cstdio>
#include <initializer_list>

namespace dalle {
namespace {

template <class... Numbers>
std::string printed(const char* pattern, Numbers... numbers) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), pattern, numbers...);
  return text.data();
}

/// Three digits and the first unit that they fit.
std::string scaled(std::int64_t count, double base, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  if (count > -1000 && count < 1000) return std::to_string(count) + *unit;
  auto value = static_cast<double>(count);
  for (; std::abs(value) >= 999.5 && unit + 1 != units.end(); ++unit) value /= base;
  return printed("%.*f", std::abs(value) < 9.995 ? 2 : std::abs(value) < 99.95 ? 1 : 0, value) + *unit;
}

}  // namespace

std::string format_bytes(std::int64_t bytes) {
  return scaled(bytes, 1024, {" B", " KiB", " MiB", " GiB", " TiB", " PiB"});
}

std::string format_duration(double seconds) {
  constexpr long long kMinute = 60;
  constexpr long long kHour = 60 * kMinute;
  constexpr long long kDay = 24 * kHour;
  if (!(seconds >= 0 && seconds < 1e15)) return "?";
  if (seconds < 9.95) return printed("%.*fs", seconds < 0.995 ? 2 : 1, seconds);
  const long long whole = std::llround(seconds);
  if (whole < kMinute) return printed("%llds", whole);
  if (whole < kHour) return printed("%lldm%02llds", whole / kMinute, whole % kMinute);
  if (whole < kDay) return printed("%lldh%02lldm", whole / kHour, whole % kHour / kMinute);
  return printed("%lldd%02lldh", whole / kDay, whole % kDay / kHour);
}

std::string format_count(std::int64_t count) {
  std::string text = std::to_string(count);
  const std::size_t sign = count < 0 ? 1 : 0;
  for (std::size_t end = text.size(); end > sign + 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

std::string format_short_count(std::int64_t count) { return scaled(count, 1000, {"", "k", "M", "B", "T"}); }

std::string format_real(double value) {
  const double size = std::abs(value);
  if (std::isnan(value)) return "nan";
  if (size != 0 && (size < 1e-3 || size >= 1e7)) return printed("%.3e", value);
  return printed(size >= 999.95 ? "%.0f" : "%#.4g", value);
}

}  // namespace dalle
