#pragma once

#include "kernels/core/tensor.hpp"
#include "kernels/ops/contract.hpp"

namespace dalle::ops {

struct AttentionShape {
  int64_t batch = 0;
  int64_t length = 0;
  int64_t heads = 0;
  int64_t head_dim = 0;
};

/// Positions in a block of the indexed part of an AttentionPattern.
constexpr int kPatternBlock = 16;

/// For each block, the positions that it meets, in ascending order. Each list is padded to a multiple of
/// kPatternBlock with position -1 and mask 0.
struct PartnerLists {
  Tensor offsets;    // int32 [1, blocks + 1]: block b has entries offsets[b] to offsets[b + 1]
  Tensor positions;  // int32 [1, entries]
  Tensor masks;      // int32 [1, entries]: bit i is set if the block's member i meets this position
};

/// Which keys a query sees: a dense prefix, and an indexed part for the positions after it. Full attention is
/// a prefix that covers the sequence, with no blocks. kernels/attention_pattern.hpp builds the others.
struct AttentionPattern {
  /// Every query sees the keys below `prefix`; if `causal`, only those that are not after it.
  int64_t prefix = 0;
  bool causal = true;
  /// int32 [blocks, kPatternBlock]: each position from `prefix` on, once, and -1 in spare places. Positions
  /// that see much the same keys share a block. Absent when prefix >= length.
  Tensor blocks;
  /// The keys from `prefix` on that a block's members see as queries. The masks already allow for causality.
  PartnerLists keys;
  /// The same pairs from the other side: the queries that see a block's members as keys.
  PartnerLists queries;
  /// Optional, int32 [1, batch], each from 1 to the length, and only with a prefix that covers the sequence
  /// and is not causal. A sample's keys from its own length on are hidden, and get a gradient of zero.
  Tensor key_lengths;
};

/// out = softmax(q k^T / sqrt(head_dim)) v over the keys that the pattern allows (at least one a query).
struct Attention {
  Tensor qkv;          // any float type, [batch * length, 3 * heads * head_dim]: all of q's heads, k's, v's
  Tensor out;          // qkv's type, [batch * length, heads * head_dim]
  Tensor log_sum_exp;  // fp32 [batch * heads, length], written: of each query's scaled scores, in base e
  AttentionShape shape;
  AttentionPattern pattern;

  static constexpr const char* kName = "Attention";
  bool has_work(Checks check) const;
  Cost cost() const;
};

struct AttentionBackward {
  Tensor qkv;
  Tensor out;
  Tensor log_sum_exp;
  Tensor d_out;  // qkv's type
  Tensor d_qkv;  // qkv's type; written
  AttentionShape shape;
  AttentionPattern pattern;
  /// Optional, with a row for each position: the table by which Rotary turned qkv. d_qkv is turned back.
  Tensor rotary_table;

  static constexpr const char* kName = "AttentionBackward";
  bool has_work(Checks check) const;
  Cost cost() const;
};

/// Keys and values of the positions so far, each [batch * heads * capacity, head_dim], in qkv's type.
struct KeyValueCache {
  Tensor keys;
  Tensor values;
  int64_t capacity = 0;
};

/// Copies the keys and values in qkv to shape.length positions of the cache, from first_position on.
struct StoreKeysAndValues {
  Tensor qkv;
  KeyValueCache cache;
  AttentionShape shape;
  int64_t first_position = 0;

  static constexpr const char* kName = "StoreKeysAndValues";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

/// Attention of one query a sample (shape.length is 1) over cached positions 0 to `prefix` and `extra_keys`.
struct CachedAttention {
  Tensor qkv;  // only q is read
  KeyValueCache cache;
  Tensor out;
  AttentionShape shape;
  int64_t prefix = 0;
  Tensor extra_keys;  // optional, int32 [1, count]

  static constexpr const char* kName = "CachedAttention";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

}  // namespace dalle::ops
