#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "check/catalogue.hpp"
#include "check/elements.hpp"
#include "kernels/attention_pattern.hpp"

namespace dalle::check {
namespace {

using ops::AttentionShape;

enum class Sight { causal, everything, row, column, window, blocks, unpadded };
constexpr std::array kSightNames{"causal",
                                 "not causal",
                                 "axial row",
                                 "axial column",
                                 "convolution-like",
                                 "block sparse",
                                 "keys of several lengths"};

enum class Scores { ordinary, huge, not_finite };

struct Attend {
  AttentionShape shape;
  Sight sight = Sight::causal;
  int side = 0;  // of the square picture that ends an indexed sequence
  Scores scores = Scores::ordinary;
};

/// Whether one cell of a picture sees an earlier one.
bool sees(Sight sight, int side, int query, int key) {
  if (sight == Sight::row) return query / side == key / side;
  if (sight == Sight::column) return query % side == key % side;
  if (sight == Sight::window)
    return query / side - key / side <= 2 && std::abs(query % side - key % side) <= 2;
  return query / 8 == key / 8 || rng::bits(query / 8, key / 8) % 3 == 0;
}

ops::AttentionPattern pattern(Device& device, const Attend& attend) {
  const int side = attend.side;
  if (attend.sight == Sight::unpadded) {
    const auto length = static_cast<int32_t>(attend.shape.length);
    std::vector<int32_t> lengths{length / 2 + 1, 1, length, std::min(length, 64)};
    lengths.resize(attend.shape.batch);
    return {.prefix = length, .causal = false, .key_lengths = device.upload(lengths)};
  }
  if (side == 0) return full_attention(attend.shape.length, attend.sight == Sight::causal);
  const auto prefix = static_cast<int32_t>(attend.shape.length) - side * side;
  std::vector<int32_t> order(side * side);
  for (int cell = 0; cell < side * side; ++cell) {
    order[cell] = prefix + (attend.sight == Sight::column ? cell % side * side + cell / side : cell);
  }
  return indexed_attention(device, prefix, order, [&](int32_t query, int32_t key) {
    return sees(attend.sight, side, query - prefix, key - prefix);
  });
}

Layout per_position(DType type, const AttentionShape& shape, int parts) {
  return {type, shape.batch * shape.length, parts * shape.heads * shape.head_dim};
}

/// Tensor cores take probabilities and their gradients in the operands' type: one more rounding a product.
Tolerance after_products(DType type, int products, Scores scores = Scores::ordinary) {
  const double roundings = products * spacing(type, 1);
  if (scores != Scores::huge) return {.accuracy = std::max(Tolerance().accuracy, roundings)};
  // Scores of 128 are off by 128 times as much, and exp makes that a relative error of the probabilities. The
  // lifted channel multiplies a gradient by 4, and that gradient is a sum of many terms.
  return {.term_size = 16, .accuracy = std::max(128 * Tolerance().accuracy, roundings)};
}

Values qkv_values(const Attend& attend) {
  const int64_t width = attend.shape.heads * attend.shape.head_dim;
  Values values;
  if (attend.scores != Scores::huge) return values;
  // The first channel of every query and key lifts all scores of one head past where exp overflows.
  for (int64_t row = 0; row < attend.shape.batch * attend.shape.length; ++row) {
    values.planted.insert(values.planted.end(), {{3 * width * row, 32}, {3 * width * row + width, 32}});
  }
  return values;
}

Operation attention(Operands& make, DType type, const Attend& attend) {
  const AttentionShape& shape = attend.shape;
  const Tolerance tolerance = after_products(type, 1, attend.scores);
  Values values = qkv_values(attend);
  // Every query of the first head sees this key.
  if (attend.scores == Scores::not_finite) values.planted.emplace_back(shape.heads * shape.head_dim, kNaN);
  return ops::Attention{
      make.input("qkv", per_position(type, shape, 3), values),
      make.output("out", per_position(type, shape, 1), tolerance),
      make.output("log_sum_exp", {DType::fp32, shape.batch * shape.heads, shape.length}, tolerance), shape,
      pattern(make.device(), attend)};
}

/// Half of all lengths get a table: as wide as DALL-E makes it, or as wide as the head.
Tensor rotary_table(Operands& make, const AttentionShape& shape) {
  if (shape.length % 4 < 2) return {};
  const int64_t width = shape.length % 4 == 2 ? shape.head_dim / 6 * 6 : shape.head_dim / 2 * 2;
  Values table;
  for (int64_t index = 0; index < shape.length * width; index += 2) {
    const auto angle = static_cast<double>(index);
    table.planted.insert(table.planted.end(), {{index, std::cos(angle)}, {index + 1, std::sin(angle)}});
  }
  return make.input("rotary_table", {DType::fp32, shape.length, width}, table);
}

Operation attention_backward(Operands& make, DType type, const Attend& attend) {
  const AttentionShape& shape = attend.shape;
  Device& device = make.device();
  const Layout out = per_position(type, shape, 1);
  const ops::Attention forward{make.input("qkv", per_position(type, shape, 3), qkv_values(attend)),
                               device.empty(type, out.rows, out.cols),
                               device.empty(DType::fp32, shape.batch * shape.heads, shape.length), shape,
                               pattern(device, attend)};
  device.run(forward);
  Values gradients;
  // The first sample's last query sees every key.
  if (attend.scores == Scores::not_finite) gradients.planted = {{(shape.length - 1) * out.cols, kNaN}};
  return ops::AttentionBackward{
      forward.qkv,
      forward.out,
      forward.log_sum_exp,
      make.input("d_out", out, gradients),
      make.output("d_qkv", per_position(type, shape, 3), after_products(type, 2, attend.scores)),
      shape,
      forward.pattern,
      rotary_table(make, shape)};
}

std::string describe(DType type, const AttentionShape& shape) {
  return std::string(name_of(type)) + " " + std::to_string(shape.batch) + " of length " +
         std::to_string(shape.length) + ", " + std::to_string(shape.heads) + " heads of " +
         std::to_string(shape.head_dim);
}

std::array<Case, 2> attention_cases(DType type, const Attend& attend, Suite suite = Suite::edges) {
  std::string name = describe(type, attend.shape) + ", " + kSightNames[static_cast<int>(attend.sight)];
  if (attend.side > 0) name += " on a side of " + std::to_string(attend.side);
  if (attend.scores != Scores::ordinary)
    name += attend.scores == Scores::huge ? ", huge scores" : ", not finite";
  return {{{"Attention", name, suite, 0, [=](Operands& make) { return attention(make, type, attend); }},
           {"AttentionBackward", name, suite, 0,
            [=](Operands& make) { return attention_backward(make, type, attend); }}}};
}

void add_attention(Catalogue& all, DType type, int& turn) {
  const auto add = [&](const Attend& attend, Suite suite = Suite::edges) {
    for (const Case& each : attention_cases(type, attend, suite)) all.push_back(each);
  };
  add({{2, 70, 1, 64}}, Suite::brief);
  add({{1, 19, 2, 20}, Sight::everything}, Suite::brief);
  add({{1, 9 + 36, 2, 128}, Sight::column, 6}, Suite::brief);

  constexpr std::array<int64_t, 7> kHeadSizes{64, 8, 128, 20, 32, 80, 7};
  const auto next_head_size = [&] { return kHeadSizes[turn++ % kHeadSizes.size()]; };
  for (const int64_t length : {1, 7, 15, 16, 17, 33, 63, 64, 65, 127, 128, 129}) {
    const int64_t copies = length < 20 ? 2 : 1;
    add({{copies, length, copies, next_head_size()}, Sight::causal});
    add({{1, length, copies, next_head_size()}, Sight::everything});
  }
  for (const Sight sight : {Sight::row, Sight::column, Sight::window, Sight::blocks}) {
    add({{2, 5 + 25, 2, next_head_size()}, sight, 5});
    add({{1, 16 + 64, 1, next_head_size()}, sight, 8});
    add({{1, 67 + 81, 1, 32}, sight, 9});
  }
  add({{3, 21, 2, 64}, Sight::unpadded}, Suite::brief);
  add({{4, 70, 1, 20}, Sight::unpadded});
  add({{2, 135, 1, 32}, Sight::unpadded});
  add({{1, 40, 1, 128}, Sight::unpadded});
  add({{1, 36, 1, 64}, Sight::window, 6});  // No prefix at all.
  add({{1, 1 + 144, 1, 64}, Sight::column, 12});
  add({{1, 200, 1, 64}});
  add({{1, 20, 1, 256}});
  add({{1, 23, 1, 256}});
  add({{1, 3 + 25, 1, 201}, Sight::window, 5});
  add({{1, 130, 3, 120}});                          // Waves of unequal size, on a small card.
  add({{1, 129 + 144, 1, 40}, Sight::blocks, 12});  // Several thread blocks for each part.
  add({{0, 8, 2, 16}});
  add({{1, 70, 2, 64}, Sight::causal, 0, Scores::huge});
  add({{2, 20, 2, 64}, Sight::causal, 0, Scores::not_finite});
  for (const Case& each : attention_cases(type, {{1, 18, 1, 64}})) add_misaligned(all, each, 3);
  add({{2, 300, 2, 64}}, Suite::large);
  add({{1, 65 + 256, 2, 128}, Sight::window, 16}, Suite::large);
}

Layout cache_layout(DType type, const AttentionShape& shape, int64_t capacity) {
  return {type, shape.batch * shape.heads * capacity, shape.head_dim};
}

Case store_case(DType type, const AttentionShape& shape, int64_t first, int64_t capacity,
                Suite suite = Suite::edges) {
  const auto build = [=](Operands& make) {
    const Layout cache = cache_layout(type, shape, capacity);
    return ops::StoreKeysAndValues{
        make.input("qkv", per_position(type, shape, 3)),
        {make.updated("keys", cache, kExact), make.updated("values", cache, kExact), capacity},
        shape,
        first};
  };
  return {"StoreKeysAndValues", describe(type, shape) + ", from " + std::to_string(first), suite, 0, build};
}

/// Every second position after the prefix is an extra key. Those between hold NaN, as a fresh cache may.
Case cached_case(DType type, const AttentionShape& shape, int64_t prefix, int64_t extra,
                 Suite suite = Suite::edges) {
  const auto build = [=](Operands& make) {
    const int64_t capacity = prefix + 2 * extra + 1;
    const Layout cache = cache_layout(type, shape, capacity);
    Values values;
    for (int64_t row = 0; row < cache.rows; ++row) {
      const int64_t after_prefix = row % capacity - prefix;
      if (after_prefix >= 0 && after_prefix % 2 == 0) values.planted.emplace_back(row * cache.cols, kNaN);
    }
    std::vector<int32_t> positions(extra);
    for (int64_t index = 0; index < extra; ++index)
      positions[index] = static_cast<int32_t>(prefix + 2 * index + 1);
    return ops::CachedAttention{
        make.input("qkv", per_position(type, shape, 3)),
        {make.input("keys", cache, values), make.input("values", cache, values), capacity},
        make.output("out", per_position(type, shape, 1), after_products(type, 1)),
        shape,
        prefix,
        extra > 0 ? make.indices("extra_keys", positions) : Tensor()};
  };
  const std::string keys = ", " + std::to_string(prefix) + " + " + std::to_string(extra) + " keys";
  return {"CachedAttention", describe(type, shape) + keys, suite, 0, build};
}

void add_cache(Catalogue& all, DType type) {
  all.push_back(store_case(type, {2, 5, 3, 64}, 2, 9, Suite::brief));
  all.push_back(cached_case(type, {2, 1, 3, 64}, 40, 5, Suite::brief));
  for (const int64_t head_dim : {7, 8, 20, 32, 64, 80, 128, 256}) {
    all.push_back(store_case(type, {2, 17, 2, head_dim}, 0, 17));
    all.push_back(store_case(type, {3, 1, 2, head_dim}, 6, 7));
    all.push_back(cached_case(type, {2, 1, 2, head_dim}, 33, 0));
    all.push_back(cached_case(type, {1, 1, 3, head_dim}, 5, 31));
  }
  for (const int64_t prefix : {1, 31, 32, 63, 64, 65, 127, 128, 129, 600}) {
    all.push_back(cached_case(type, {1, 1, 2, 64}, prefix, prefix % 3));
  }
  all.push_back(cached_case(type, {1, 1, 2, 64}, 0, 3));
  all.push_back(store_case(type, {0, 4, 2, 16}, 0, 4));
  all.push_back(cached_case(type, {0, 1, 2, 16}, 3, 0));
  add_misaligned(all, store_case(type, {1, 3, 2, 64}, 1, 5), 3);
  add_misaligned(all, cached_case(type, {1, 1, 2, 64}, 9, 2), 5);
  all.push_back(store_case(type, {2, 257, 2, 128}, 0, 300, Suite::large));
  all.push_back(cached_case(type, {1, 1, 4, 128}, 1200, 40, Suite::large));
}

}  // namespace

Catalogue long_attention_cases(DType type, int side) {
  Catalogue all;
  for (const int64_t head_dim : {64, 128}) {
    const AttentionShape shape{2, side * side * 5 / 4, 2, head_dim};
    for (const Attend& attend : {Attend{shape}, Attend{shape, Sight::column, side}}) {
      for (const Case& each : attention_cases(type, attend)) all.push_back(each);
    }
  }
  return all;
}

void add_attention_cases(Catalogue& all) {
  int turn = 0;
  for (const DType type : kFloatTypes) {
    add_attention(all, type, turn);
    add_cache(all, type);
  }
}

}  // namespace dalle::check
