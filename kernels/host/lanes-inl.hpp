// Highway compiles this file once for each instruction set, hence the guard that toggles.
#if defined(DALLE_HOST_LANES) == defined(HWY_TARGET_TOGGLE)
#ifdef DALLE_HOST_LANES
#undef DALLE_HOST_LANES
#else
#define DALLE_HOST_LANES
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/core/formulas.hpp"
#include "kernels/host/parallel.hpp"

/// Marks the body of a for_each_vector loop.
#undef DALLE_LANES
#define DALLE_LANES HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace dalle::host::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using WordTag = hn::RebindToUnsigned<FloatTag>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Words = hn::Vec<WordTag>;
using Ints = hn::Vec<IntTag>;

constexpr FloatTag kFloats;
constexpr WordTag kWords;
constexpr IntTag kInts;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);
constexpr int64_t kLineBytes = 64;
constexpr int64_t kLineFloats = kLineBytes / sizeof(float);
constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE float sum_of(Floats values) { return hn::GetLane(hn::SumOfLanes(kFloats, values)); }
HWY_INLINE float max_of(Floats values) { return hn::GetLane(hn::MaxOfLanes(kFloats, values)); }

/// A whole vector's place in the rows that a loop walks.
struct WholeVector {
  int64_t col;

  HWY_INLINE Floats load(const float* row) const { return hn::LoadU(kFloats, row + col); }
  HWY_INLINE void store(Floats values, float* row) const { hn::StoreU(values, kFloats, row + col); }
  HWY_INLINE void add(Floats values, float* row) const { store(load(row) + values, row); }
  /// `values`, with `neutral` in the lanes past the row's end.
  HWY_INLINE Floats inside(Floats values, float /*neutral*/ = 0) const { return values; }
};

/// The same for the end of a row. Lanes past it load as zero and are not stored.
struct PartVector {
  int64_t col;
  int64_t count;

  HWY_INLINE Floats load(const float* row) const {
    HWY_ALIGN float lanes[kLanes] = {};
    std::memcpy(lanes, row + col, count * sizeof(float));
    return hn::Load(kFloats, lanes);
  }
  HWY_INLINE void store(Floats values, float* row) const {
    HWY_ALIGN float lanes[kLanes];
    hn::Store(values, kFloats, lanes);
    std::memcpy(row + col, lanes, count * sizeof(float));
  }
  HWY_INLINE void add(Floats values, float* row) const { store(load(row) + values, row); }
  HWY_INLINE Floats inside(Floats values, float neutral = 0) const {
    return hn::IfThenElse(hn::FirstN(kFloats, count), values, splat(neutral));
  }
};

/// Calls body(at) with the place of each vector in a row of `count` floats.
template <class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t col = 0;
  for (; col + kLanes <= count; col += kLanes) body(WholeVector{col});
  if constexpr (kLanes > 1) {
    if (col < count) body(PartVector{col, count - col});
  }
}

/// The sum of term(at) over a row. Partial sums in fp32 stay short.
template <class Term>
HWY_INLINE double sum_over(int64_t count, const Term& term) {
  constexpr int64_t kRun = 32 * kLanes;
  double total = 0;
  Floats sums = splat(0);
  for_each_vector(count, [&](auto at) DALLE_LANES {
    sums = sums + at.inside(term(at));
    if ((at.col + kLanes) % kRun != 0) return;
    total += sum_of(sums);
    sums = splat(0);
  });
  return total + sum_of(sums);
}

/// Writes term(at) to a row, and returns the largest value.
template <class Term>
HWY_INLINE float store_with_maximum(float* row, int64_t count, const Term& term) {
  Floats largest = splat(-kInfinity);
  for_each_vector(count, [&](auto at) DALLE_LANES {
    const Floats values = term(at);
    at.store(values, row);
    largest = hn::Max(largest, at.inside(values, -kInfinity));
  });
  return max_of(largest);
}

/// exp(x) to a few units in the last place, for x up to 80; NaN for NaN. Below -64 it is zero: nothing beside
/// a softmax's largest term, and products with it would be subnormal, which is very slow on some processors.
HWY_INLINE Floats exponential(Floats x) {
  // Adding this leaves round(x / ln 2), plus the exponent's bias, in the low bits.
  const Floats shifter = splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, splat(1.44269504F), shifter);
  const Floats r = hn::NegMulAdd(shifted - shifter, splat(0.693147181F), x);
  // The polynomial of this form with the least relative error, 1e-7. Its terms are paired so that the
  // multiplications need not wait for each other.
  const Floats square = r * r;
  Floats series = hn::MulAdd(splat(0.00831253248F), r, splat(0.0418901277F));
  series = hn::MulAdd(series, square, hn::MulAdd(splat(0.166671144F), r, splat(0.499992317F)));
  series = hn::MulAdd(series, square, r);
  const Floats scale = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
  return hn::IfThenZeroElse(x < splat(-64), hn::MulAdd(series, scale, scale));
}

HWY_INLINE Floats sigmoid(Floats x) {
  return splat(1) / (splat(1) + exponential(hn::IfThenElse(x < splat(-80), splat(80), hn::Neg(x))));
}

/// max(x, floor), but NaN for NaN.
HWY_INLINE Floats at_least(Floats x, Floats floor) { return hn::IfThenElse(x < floor, floor, x); }
HWY_INLINE Floats relu_floor(bool relu) { return splat(relu ? 0 : -kInfinity); }

/// max(a, b), but NaN if either is.
HWY_INLINE Floats larger(Floats a, Floats b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }

/// Replaces a row by exp(row - maximum), and returns its sum.
inline double exponentiate(float* row, int64_t count, float maximum) {
  return sum_over(count, [&](auto at) DALLE_LANES {
    const Floats values = exponential(at.load(row) - splat(maximum));
    at.store(values, row);
    return values;
  });
}

/// For rows too short to pay for a call of memcpy.
HWY_INLINE void copy_row(const float* in, float* out, int64_t count) {
  for_each_vector(count, [&](auto at) DALLE_LANES { at.store(at.load(in), out); });
}

/// Asks for memory ahead of its use, where the processor would not foresee it.
HWY_INLINE void prefetch_bytes(const void* start, int64_t count) {
  const auto* bytes = static_cast<const char*>(start);
  for (int64_t byte = 0; byte < count; byte += kLineBytes) __builtin_prefetch(bytes + byte);
  __builtin_prefetch(bytes + count - 1);
}

inline void scale_row(const float* in, float factor, float* out, int64_t count) {
  for_each_vector(count, [&](auto at) DALLE_LANES { at.store(at.load(in) * splat(factor), out); });
}

/// Writes the softmax of term(at) to a row, and returns the logarithm of the sum of its exponentials.
template <class Term>
HWY_INLINE float softmax(float* row, int64_t count, const Term& term) {
  const float maximum = store_with_maximum(row, count, term);
  const double sum = exponentiate(row, count, maximum);
  scale_row(row, static_cast<float>(1 / sum), row, count);
  return static_cast<float>(maximum + std::log(sum));
}

HWY_INLINE float dot(const float* a, const float* b, int64_t count) {
  return static_cast<float>(sum_over(count, [&](auto at) DALLE_LANES { return at.load(a) * at.load(b); }));
}

/// The first column that holds the row's maximum, or -1 if a value is not finite.
inline int64_t first_maximum(const float* row, int64_t count) {
  Floats largest = splat(-kInfinity);
  Floats zeros = splat(0);
  for_each_vector(count, [&](auto at) DALLE_LANES {
    const Floats values = at.load(row);
    largest = hn::Max(largest, at.inside(values, -kInfinity));
    zeros = zeros + values * splat(0);
  });
  if (std::isnan(sum_of(zeros))) return -1;
  return std::find(row, row + count, max_of(largest)) - row;
}

HWY_INLINE Words mix32(Words x) {
  x = (x ^ hn::ShiftRight<16>(x)) * hn::Set(kWords, rng::kMixFirst);
  x = (x ^ hn::ShiftRight<13>(x)) * hn::Set(kWords, rng::kMixSecond);
  return x ^ hn::ShiftRight<16>(x);
}

/// rng::uniform in each lane, from its key's low word plus the index, and its key's high word.
HWY_INLINE Floats uniforms(Words counters, Words high) {
  const Words bits = mix32(mix32(counters) ^ high);
  return (hn::ConvertTo(kFloats, hn::BitCast(kInts, hn::ShiftRight<9>(bits))) + splat(0.5F)) *
         splat(0x1p-23F);
}

/// rng::uniform(key, col), rng::uniform(key, col + 1) and so on, bit for bit.
HWY_INLINE Floats uniforms(rng::Key key, int64_t col) {
  static constexpr std::uint32_t kSteps[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  static_assert(kLanes <= std::ssize(kSteps));
  const Words counters = hn::LoadU(kWords, kSteps) + hn::Set(kWords, static_cast<std::uint32_t>(key + col));
  return uniforms(counters, hn::Set(kWords, static_cast<std::uint32_t>(key >> 32)));
}

}  // namespace dalle::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
