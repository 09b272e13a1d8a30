// Attention that never stores more than one tile of scores.

#include "kernels/host/compute.hpp"
#include "kernels/host/float_rows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/host/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/host/attention_tiles-inl.hpp"
#include "kernels/host/rotary-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace dalle::host::HWY_NAMESPACE {
namespace {

/// Each thread takes whole heads while there are enough to go round. Each head that is left over is shared by
/// several threads, which take its blocks in turn so that they get equal parts of a causal triangle.
struct Schedule {
  explicit Schedule(const ops::AttentionShape& shape) {
    const int64_t heads = shape.batch * shape.heads;
    threads = Partition(heads * ceil_div(shape.length, kPanel), shape.length * shape.head_dim).parts();
    shared_heads = heads % threads;
    sharers = shared_heads == 0 ? 1 : threads / shared_heads;
    if (sharers == 1) shared_heads = 0;
    whole_heads = heads - shared_heads;
  }

  /// Calls body(head, first_block, block_step, thread).
  template <class Body>
  void run(const Body& body) const {
    parallel_for(threads, [&](int64_t thread) {
      for (int64_t head = whole_heads * thread / threads; head < whole_heads * (thread + 1) / threads;
           ++head) {
        body(head, 0, 1, thread);
      }
      if (thread < shared_heads * sharers)
        body(whole_heads + thread / sharers, thread % sharers, sharers, thread);
    });
  }

  int64_t threads;
  int64_t whole_heads;
  int64_t shared_heads;
  int64_t sharers;
};

/// Undoes the rotary turn of a position's channels, if there is a table.
HWY_INLINE void turn_back(float* row, const Tensor& table, int64_t position) {
  if (table && position >= 0) turn_pairs<kLanes>(row, row_of(table, position), table.cols(), -1);
}

/// A block's part of a tensor, both as rows, [kPanel, stride], and as columns, [stride, kPanel].
class BlockMatrix {
 public:
  explicit BlockMatrix(const Head& head) : head_(head), memory_(2 * size()) {}

  int64_t size() const { return kPanel * head_.stride(); }
  float* rows() const { return memory_.data(); }
  float* columns() const { return memory_.data() + size(); }

  void read(const Tensor& tensor, const Members& members, float factor) const {
    head_.read_rows(tensor, members, rows());
    if (factor != 1) scale_row(rows(), factor, rows(), size());
    transpose(rows(), head_.stride(), columns(), kPanel, kPanel, head_.dim());
  }
  void clear_columns() const { std::fill_n(columns(), size(), 0.0F); }
  /// Multiplies each member's column by its factor.
  void scale_columns(const float* factors) const {
    float* channel = columns();
    for (int64_t i = 0; i < head_.dim(); ++i, channel += kPanel) {
      for_each_vector(kPanel,
                      [&](auto at) DALLE_LANES { at.store(at.load(channel) * at.load(factors), channel); });
    }
  }
  void write_columns(const Tensor& tensor, const Members& members, const Tensor& rotary_table = {}) const {
    transpose(columns(), kPanel, rows(), head_.stride(), head_.dim(), kPanel);
    for (int64_t i = 0; i < kPanel; ++i) turn_back(rows() + i * head_.stride(), rotary_table, members[i]);
    head_.write_rows(rows(), members, tensor);
  }

 private:
  const Head& head_;
  Scratch memory_;
};

using PerMember = std::array<float, kPanel>;

/// A softmax over keys that arrive a tile at a time.
struct RunningSoftmax {
  RunningSoftmax() {
    // Not -infinity, from which the scores of a member that has yet to see a key could not be subtracted.
    maximum.fill(std::numeric_limits<float>::lowest());
    sum.fill(0);
  }

  /// Turns scores into weights relative to the new maximum, and sets `correction` for the earlier ones.
  void take(float* scores, int64_t keys) {
    for_each_vector(kPanel, [&](auto at) DALLE_LANES {
      const Floats before = at.load(maximum.data());
      Floats after = before;
      for (int64_t key = 0; key < keys; ++key) after = hn::Max(after, at.load(scores + key * kPanel));
      Floats total = splat(0);
      for (int64_t key = 0; key < keys; ++key) {
        const Floats weight = exponential(at.load(scores + key * kPanel) - after);
        at.store(weight, scores + key * kPanel);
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

void forward_block(const ops::Attention& op, const Head& head, int64_t block, float* log_sum_exp) {
  const Members members = head.members(block);
  const BlockMatrix queries(head);
  const BlockMatrix out(head);
  queries.read(op.qkv, members, head.scale());
  head.foresee_rows(op.out, members, 0);
  out.clear_columns();
  RunningSoftmax running;
  head.for_each_tile(block, [&](const Tile& tile) HWY_ATTR {
    alignas(64) float weights[kTileKeys * kPanel];
    head.score(tile, queries.columns(), weights);
    running.take(weights, tile.count);
    out.scale_columns(running.correction.data());
    head.multiply({tile.rows.values, 1, head.stride()}, {weights}, {out.columns()}, head.dim(), tile.count,
                  true);
  });
  PerMember inverse_sum{};
  for (int64_t i = 0; i < kPanel; ++i) {
    if (members[i] < 0) continue;
    inverse_sum[i] = 1 / running.sum[i];
    log_sum_exp[members[i]] = running.maximum[i] + std::log(running.sum[i]);
  }
  out.scale_columns(inverse_sum.data());
  out.write_columns(op.out, members);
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

void attention(const ops::Attention& op) {
  Schedule(op.shape).run([&](int64_t index, int64_t first_block, int64_t step, int64_t /*thread*/) HWY_ATTR {
    const Head head(op.qkv, op.shape, op.pattern, index);
    for (int64_t block = first_block; block < head.blocks(); block += step) {
      head.foresee(block, block + step, {&op.qkv});
      forward_block(op, head, block, row_of(op.log_sum_exp, index));
    }
  });
}

/// Adds weights[keys, kPanel] times the block's rows to the rows of `gradient` that belong to the tile's
/// keys.
void add_to_keys(const Head& head, const Tile& tile, const float* weights, const BlockMatrix& block,
                 float* gradient) {
  const int64_t stride = head.stride();
  const bool dense = tile.positions == nullptr;
  const Scratch product(kTileKeys * stride);
  float* out = dense ? gradient + tile.first * stride : product.data();
  for (int64_t col = 0; col < stride; col += kPanel) {
    head.multiply({weights, kPanel, 1}, {block.rows() + col, stride}, {out + col, stride}, tile.count, kPanel,
                  dense);
  }
  for (int64_t key = 0; !dense && key < tile.count; ++key) {
    add_floats(out + key * stride, gradient + tile.positions[key] * stride, stride);
  }
}

void backward_block(const ops::AttentionBackward& op, const Head& head, int64_t block,
                    const float* log_sum_exp, KeyRows gradients) {
  const Members members = head.members(block);
  const BlockMatrix queries(head);
  const BlockMatrix d_out(head);
  const BlockMatrix d_queries(head);
  for (int64_t section = 0; section <= 2; ++section) head.foresee_rows(op.d_qkv, members, section);
  queries.read(op.qkv, members, head.scale());
  d_out.read(op.d_out, members, 1);
  float* out = d_queries.rows();
  head.read_rows(op.out, members, out);
  PerMember normaliser;
  PerMember mean_d_weight;
  for (int64_t i = 0; i < kPanel; ++i) {
    normaliser[i] = members[i] < 0 ? kInfinity : log_sum_exp[members[i]];
    mean_d_weight[i] = dot(out + i * head.stride(), d_out.rows() + i * head.stride(), head.stride());
  }
  d_queries.clear_columns();
  head.for_each_tile(block, [&](const Tile& tile) HWY_ATTR {
    alignas(64) float weights[kTileKeys * kPanel];
    alignas(64) float d_scores[kTileKeys * kPanel];
    head.score(tile, queries.columns(), weights);
    head.multiply({tile.rows.values, head.stride(), 1}, {d_out.columns()}, {d_scores}, tile.count, head.dim(),
                  false);
    for (int64_t first = 0; first < tile.count * kPanel; first += kPanel) {
      for_each_vector(kPanel, [&](auto at) DALLE_LANES {
        const Floats weight = exponential(at.load(weights + first) - at.load(normaliser.data()));
        at.store(weight, weights + first);
        at.store(weight * (at.load(d_scores + first) - at.load(mean_d_weight.data())), d_scores + first);
      });
    }
    head.multiply({tile.rows.keys, 1, head.stride()}, {d_scores}, {d_queries.columns()}, head.dim(),
                  tile.count, true);
    add_to_keys(head, tile, d_scores, queries, gradients.keys);
    add_to_keys(head, tile, weights, d_out, gradients.values);
  });
  scale_row(d_queries.columns(), head.scale(), d_queries.columns(), d_queries.size());
  d_queries.write_columns(op.d_qkv, members, op.rotary_table);
}

void attention_backward(const ops::AttentionBackward& op) {
  const ops::AttentionShape& shape = op.shape;
  const Schedule schedule(shape);
  const int64_t stride = round_up(shape.head_dim, kPanel);
  const int64_t half = shape.length * stride;
  // Each thread sums the gradients of keys and values for one head at a time.
  const Scratch sums(schedule.threads * 2 * half);
  const auto sums_of = [&](int64_t thread) { return sums.data() + thread * 2 * half; };
  const auto write = [&](int64_t index, float* rows) HWY_ATTR {
    for (int64_t section = 1; section <= 2; ++section) {
      int64_t to = head_offset(shape, index, op.d_qkv, 0, section);
      for (int64_t position = 0; position < shape.length;
           ++position, rows += stride, to += op.d_qkv.stride()) {
        if (position + kRowsAhead < shape.length)
          prefetch_channels(op.d_qkv, to + kRowsAhead * op.d_qkv.stride(), shape.head_dim);
        turn_back(rows, op.rotary_table, position);
        write_floats(rows, op.d_qkv, to, shape.head_dim);
      }
    }
  };
  schedule.run([&](int64_t index, int64_t first_block, int64_t step, int64_t thread) HWY_ATTR {
    const Head head(op.qkv, shape, op.pattern, index);
    float* own = sums_of(thread);
    std::fill_n(own, 2 * half, 0.0F);
    for (int64_t block = first_block; block < head.blocks(); block += step) {
      head.foresee(block, block + step, {&op.qkv, &op.d_out, &op.out});
      backward_block(op, head, block, row_of(op.log_sum_exp, index), {own, own + half});
    }
    if (step == 1) write(index, own);
  });
  if (schedule.shared_heads == 0) return;
  parallel_for(schedule.shared_heads, [&](int64_t shared) {
    const int64_t first = shared * schedule.sharers;
    for (int64_t other = 1; other < schedule.sharers; ++other)
      add_floats(sums_of(first + other), sums_of(first), 2 * half);
    write(schedule.whole_heads + shared, sums_of(first));
  });
}

}  // namespace
}  // namespace dalle::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dalle::host {

DALLE_HOST_DISPATCH(Attention, attention)
DALLE_HOST_DISPATCH(AttentionBackward, attention_backward)

HWY_EXPORT(count_pairs);
int64_t computed_pairs(const ops::AttentionPattern& pattern, int64_t length) {
  return HWY_DYNAMIC_DISPATCH(count_pairs)(pattern, length);
}

}  // namespace dalle::host
#endif
