#include "kernels/ops/attention.hpp"

#include <algorithm>

#include "base/portable.hpp"
#include "kernels/ops/operand_checks.hpp"

namespace dalle::ops {
namespace {

void check_qkv(Checks check, const Tensor& qkv, const AttentionShape& shape) {
  check.at_least("shape.batch", shape.batch, 0);
  check.at_least("shape.length", shape.length, 0);
  check.at_least("shape.heads", shape.heads, 1);
  check.at_least("shape.head_dim", shape.head_dim, 1);
  check("qkv", qkv).any_float().shape(shape.batch * shape.length, 3 * shape.heads * shape.head_dim);
}

void check_pattern(Checks check, const AttentionPattern& pattern, int64_t length) {
  check.at_least("pattern.prefix", pattern.prefix, 0);
  if (pattern.prefix >= length) {
    check.at_most("the number of pattern.blocks after a prefix that covers the sequence",
                  pattern.blocks.rows(), 0);
    return;
  }
  const int64_t blocks = pattern.blocks.rows();
  check("pattern.blocks", pattern.blocks)
      .int32()
      .shape(blocks, kPatternBlock)
      .that(pattern.blocks.size() >= length - pattern.prefix,
            "large enough for the positions after the prefix");
  const auto check_lists = [&](const PartnerLists& lists, const char* offsets, const char* positions,
                               const char* masks) {
    check(offsets, lists.offsets).int32().shape(1, blocks + 1);
    check(positions, lists.positions)
        .int32()
        .shape(1, round_up<int64_t>(lists.positions.cols(), kPatternBlock));
    check(masks, lists.masks).int32().shape_of(lists.positions);
  };
  check_lists(pattern.keys, "pattern.keys.offsets", "pattern.keys.positions", "pattern.keys.masks");
  check_lists(pattern.queries, "pattern.queries.offsets", "pattern.queries.positions",
              "pattern.queries.masks");
}

template <class Attend>
bool attention_has_work(Checks check, const Attend& op) {
  check_qkv(check, op.qkv, op.shape);
  check("out", op.out).type(op.qkv.type()).shape(op.qkv.rows(), op.qkv.cols() / 3);
  check("log_sum_exp", op.log_sum_exp).fp32().shape(op.shape.batch * op.shape.heads, op.shape.length);
  check_pattern(check, op.pattern, op.shape.length);
  if (op.pattern.key_lengths) {
    check("pattern.key_lengths", op.pattern.key_lengths)
        .int32()
        .shape(1, op.shape.batch)
        .that(!op.pattern.causal && op.pattern.prefix >= op.shape.length,
              "absent from a causal or indexed pattern");
  }
  return op.qkv.size() > 0;
}

template <class Cached>
void check_cache(Checks check, const Cached& op) {
  check_qkv(check, op.qkv, op.shape);
  const int64_t rows = op.shape.batch * op.shape.heads * op.cache.capacity;
  check("cache.keys", op.cache.keys).type(op.qkv.type()).shape(rows, op.shape.head_dim);
  check("cache.values", op.cache.values).type(op.qkv.type()).shape(rows, op.shape.head_dim);
}

/// Of one product over the pairs that a pattern allows. Its indexed part is computed in whole blocks.
double pair_flops(const AttentionShape& shape, const AttentionPattern& pattern) {
  const int64_t prefix = std::min(pattern.prefix, shape.length);
  const int64_t hidden = pattern.causal ? prefix * (prefix - 1) / 2 : 0;
  const int64_t indexed = pattern.keys.positions ? pattern.keys.positions.size() * kPatternBlock : 0;
  return 2 * static_cast<double>(shape.length * prefix - hidden + indexed) *
         static_cast<double>(shape.batch * shape.heads * shape.head_dim);
}

}  // namespace

bool Attention::has_work(Checks check) const { return attention_has_work(check, *this); }

Cost Attention::cost() const { return {2 * pair_flops(shape, pattern)}; }

bool AttentionBackward::has_work(Checks check) const {
  const bool work = attention_has_work(check, *this);
  check("d_out", d_out).type(qkv.type()).shape_of(out);
  check("d_qkv", d_qkv).type(qkv.type()).shape_of(qkv);
  if (const Tensor& table = rotary_table)
    check_rotary_table(check, "rotary_table", table, shape.head_dim).shape(shape.length, table.cols());
  return work;
}

Cost AttentionBackward::cost() const { return {4 * pair_flops(shape, pattern), pair_flops(shape, pattern)}; }

bool StoreKeysAndValues::has_work(Checks check) const {
  check_cache(check, *this);
  check.at_least("first_position", first_position, 0);
  check.at_most("first_position + shape.length", first_position + shape.length, cache.capacity);
  return qkv.size() > 0;
}

bool CachedAttention::has_work(Checks check) const {
  check_cache(check, *this);
  check.scalar("shape.length", shape.length, shape.length == 1, "1");
  check("out", out).type(qkv.type()).shape(qkv.rows(), qkv.cols() / 3);
  if (extra_keys) check("extra_keys", extra_keys).int32().shape(1, extra_keys.cols());
  check.at_least("prefix", prefix, extra_keys.size() > 0 ? 0 : 1);
  check.at_most("prefix", prefix, cache.capacity);
  return qkv.size() > 0;
}

}  // namespace dalle::ops
