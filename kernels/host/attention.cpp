// Attention that never stores more than one tile of scores.

#include "kernels/host/attention_schedule.hpp"
#include "kernels/host/compute.hpp"
#include "kernels/host/float_rows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/host/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/host/attention_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace dalle::host::HWY_NAMESPACE {
namespace {

/// A softmax over keys that arrive a tile at a time.
struct RunningSoftmax {
  RunningSoftmax() {
    // Not -infinity, from which the scores of a member that has yet to see a key could not be subtracted.
    maximum.fill(std::numeric_limits<float>::lowest());
    sum.fill(0);
  }

  /// Turns scores into weights relative to the new maximum, and sets `correction` for the earlier ones.
  void take(float* scores, int64_t keys, float scale) {
    float* end = scores + keys * kPanel;
    for_each_vector(kPanel, [&](auto at) DALLE_LANES {
      Floats largest = splat(-kInfinity);
#pragma GCC unroll 4
      for (const float* key = scores; key != end; key += kPanel) largest = hn::Max(largest, at.load(key));
      const Floats before = at.load(maximum.data());
      const Floats after = hn::Max(before, largest * splat(scale));
      Floats total = splat(0);
      for (float* key = scores; key != end; key += kPanel) {
        const Floats weight = exponential(hn::MulSub(at.load(key), splat(scale), after));
        at.store(weight, key);
        total = total + weight;
      }
      const Floats shrink = exponential(before - after);
      at.store(shrink, correction.data());
      at.store(after, maximum.data());
      at.store(hn::MulAdd(at.load(sum.data()), shrink, total), sum.data());
    });
  }

  PerMember maximum;
  PerMember sum;
  PerMember correction;
};

void forward_block(const ops::Attention& op, const Head& head, int64_t index, int64_t block) {
  const Members members = head.members(block);
  const int64_t stride = head.stride();
  const Scratch memory(2 * kPanel * stride);
  // The queries, until their columns are made, and then the result.
  float* rows = memory.data();
  float* queries = rows + kPanel * stride;
  Channels(op.qkv, op.shape, index).read(members, rows, stride);
  transpose(rows, stride, queries, kPanel, kPanel, head.dim());

  RunningSoftmax running;
  bool started = false;
  head.for_each_tile(block, [&](const Tile& tile) HWY_ATTR {
    alignas(64) float weights[kTileKeys * kPanel];
    head.score(tile, queries, {weights});
    running.take(weights, tile.count, head.scale());
    for (int64_t i = 0; started && i < kPanel; ++i)
      scale_row(rows + i * stride, running.correction[i], rows + i * stride, head.dim());
    head.mix_rows({weights, 1, kPanel}, tile.rows.values, rows, kPanel, tile.count, started);
    started = true;
  });

  const Channels out(op.out, op.shape, index);
  for (int64_t i = 0; i < kPanel; ++i, rows += stride) {
    if (members[i] < 0) continue;
    scale_row(rows, 1 / running.sum[i], rows, head.dim());
    out.write(rows, members[i]);
    row_of(op.log_sum_exp, index)[members[i]] = running.maximum[i] + std::log(running.sum[i]);
  }
}

void attention(const ops::Attention& op) {
  const ops::AttentionShape& shape = op.shape;
  AttentionSchedule(shape, kPanel).run([&](int64_t index, int64_t first, int64_t step, int64_t) HWY_ATTR {
    const Head head(op.qkv, shape, op.pattern, index);
    if (const int64_t next = index + 1; next < shape.batch * shape.heads) {
      head.foresee(
          {{op.qkv, shape, next, 1}, {op.qkv, shape, next, 2}, {op.qkv, shape, next}, {op.out, shape, next}},
          2);
    }
    for (int64_t block = first; block < head.blocks(); block += step) forward_block(op, head, index, block);
  });
}

int64_t count_pairs(const ops::AttentionPattern& pattern, int64_t length) {
  const ops::AttentionShape shape{1, length, 1, 1};
  const VectorOr zeros(Tensor(), 3 * length, 0);
  const Head head(zeros.tensor().reshaped(length, 3), shape, pattern, 0);
  int64_t pairs = 0;
  for (int64_t block = 0; block < head.blocks(); ++block)
    head.for_each_tile(block, [&](const Tile& tile) { pairs += tile.count * kPanel; });
  return pairs;
}

}  // namespace
}  // namespace dalle::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dalle::host {

DALLE_HOST_DISPATCH(Attention, attention)

HWY_EXPORT(count_pairs);
int64_t computed_pairs(const ops::AttentionPattern& pattern, int64_t length) {
  return HWY_DYNAMIC_DISPATCH(count_pairs)(pattern, length);
}

}  // namespace dalle::host
#endif
