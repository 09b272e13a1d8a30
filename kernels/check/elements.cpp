#include "check/elements.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace dalle::check {
namespace {

/// An IEEE 754 binary format.
struct Format {
  int fraction_bits;
  int least_exponent;

  int exponent_of(double size) const {
    return size == 0 ? least_exponent : std::max(std::ilogb(size), least_exponent);
  }
};

Format format_of(DType type) {
  if (type == DType::bf16) return {7, -126};
  if (type == DType::fp16) return {10, -14};
  return type == DType::fp32 ? Format{23, -126} : Format{52, -1022};
}

constexpr int kSignBit = 0x8000;

int infinity_bits(Format format) { return kSignBit - (1 << format.fraction_bits); }

double decode(Format format, int bits) {
  const int unsigned_bits = bits & ~kSignBit;
  if (unsigned_bits > infinity_bits(format)) return kNaN;
  const int binade = std::max((unsigned_bits >> format.fraction_bits) - 1, 0);
  const double size = unsigned_bits == infinity_bits(format)
                          ? kInfinity
                          : std::ldexp(unsigned_bits - (binade << format.fraction_bits),
                                       binade + format.least_exponent - format.fraction_bits);
  return bits == unsigned_bits ? size : -size;
}

std::uint16_t encode(Format format, float value) {
  if (std::isnan(value)) return kSignBit - 1;
  const double size = std::abs(value);
  int bits = infinity_bits(format);
  if (std::isfinite(size)) {
    const int exponent = format.exponent_of(size);
    const auto steps = static_cast<int>(std::rint(std::ldexp(size, format.fraction_bits - exponent)));
    bits = std::min(bits, ((exponent - format.least_exponent) << format.fraction_bits) + steps);
  }
  return std::signbit(value) ? bits | kSignBit : bits;
}

template <class Element>
Element read(const std::byte* place) {
  Element value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

template <class Element>
void write(Element value, std::byte* place) {
  std::memcpy(place, &value, sizeof value);
}

}  // namespace

double read_element(DType type, const std::byte* place) {
  if (type == DType::fp32) return read<float>(place);
  if (type == DType::fp64) return read<double>(place);
  if (type == DType::int32) return read<int32_t>(place);
  if (type == DType::uint8) return read<std::uint8_t>(place);
  return decode(format_of(type), read<std::uint16_t>(place));
}

void write_element(DType type, double value, std::byte* place) {
  if (type == DType::fp32) return write(static_cast<float>(value), place);
  if (type == DType::fp64) return write(value, place);
  if (type == DType::int32) return write(static_cast<int32_t>(value), place);
  if (type == DType::uint8) return write(static_cast<std::uint8_t>(std::clamp(value, 0.0, 255.0)), place);
  write(encode(format_of(type), static_cast<float>(value)), place);
}

double spacing(DType type, double size) {
  const Format format = format_of(type);
  return std::ldexp(1.0, format.exponent_of(size) - format.fraction_bits);
}

}  // namespace dalle::check
