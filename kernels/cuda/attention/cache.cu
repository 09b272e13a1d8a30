#include <algorithm>
#include <bit>

#include "kernels/cuda/attention/fragments.cuh"
#include "kernels/cuda/operations.hpp"

/// Generation reads the whole cache for each new position, so these kernels are bound by memory bandwidth.
namespace dalle::cuda {
namespace attention {
namespace {

constexpr int kThreads = 128;
/// A *team* of neighbouring lanes shares each key and value, with this many elements for each lane.
constexpr int kLaneElements = 8;
/// Keys, and as many values, that a team has in flight: 16 KiB for a thread block in a 16-bit type.
constexpr int kKeysAtOnce = 4;
constexpr int kBlocksPerMultiprocessor = 8;
/// One thread merges the splits of a column, one after the other.
constexpr int kMaxSplits = 32;

template <class T>
struct Decoding {
  const T* qkv;
  const T* keys;
  const T* values;
  T* out;
  /// A partial softmax for each split of each sequence: head_dim weighted sums, their maximum, their total.
  float* partials;
  const int32_t* extra_keys;
  int64_t capacity;
  int heads;
  int head_dim;
  float exponent_scale;
  int prefix;
  int key_count;  // with the extra ones
  int team_size;
  int splits;
  int keys_per_split;
};

/// One column of a softmax-weighted sum over some of the keys, before the division by `total`.
struct Partial {
  float sum = 0;
  float maximum = -INFINITY;
  float total = 0;
};

__device__ __forceinline__ Partial merge(const float* partials, int count, int head_dim, int column) {
  const int stride = head_dim + 2;
  Partial merged;
#pragma unroll 4
  for (int i = 0; i < count; ++i) merged.maximum = fmaxf(merged.maximum, partials[i * stride + head_dim]);
#pragma unroll 4
  for (int i = 0; i < count; ++i) {
    const float* partial = partials + i * stride;
    const float weight = ptx::exp2(partial[head_dim] - softmax_shift(merged.maximum));
    merged.sum += weight * partial[column];
    merged.total += weight * partial[head_dim + 1];
  }
  return merged;
}

/// One lane's part in a team's softmax. It reads N elements at a time.
template <class T, int N>
class TeamMember {
 public:
  __device__ __forceinline__ TeamMember(const Decoding<T>& decoding, int64_t sequence)
      : decoding_(decoding), first_row_(sequence * decoding.capacity), place_(lane() % decoding.team_size) {
    const int64_t head = sequence / decoding.heads * 3 * decoding.heads + sequence % decoding.heads;
    const Share query = load(decoding.qkv, head);
#pragma unroll
    for (int i = 0; i < kLaneElements; ++i) {
      query_[i] = column(i) < decoding.head_dim ? query[i] * decoding.exponent_scale : 0;
    }
  }

  /// Takes in the keys numbered first, first + step, ... that lie below `end`. All lanes of a warp must call.
  __device__ __forceinline__ void attend(int first, int step, int end) {
    // Branches would make each load wait for the one before, so the last key, unweighted, pads the end.
    int positions[kKeysAtOnce];
#pragma unroll
    for (int k = 0; k < kKeysAtOnce; ++k) {
      const int index = min(first + k * step, end - 1);
      positions[k] = index < decoding_.prefix ? index : decoding_.extra_keys[index - decoding_.prefix];
    }
    Share keys[kKeysAtOnce];
    Share values[kKeysAtOnce];
#pragma unroll
    for (int k = 0; k < kKeysAtOnce; ++k) {
      keys[k] = load(decoding_.keys, first_row_ + positions[k]);
      values[k] = load(decoding_.values, first_row_ + positions[k]);
    }

    float exponents[kKeysAtOnce] = {};
#pragma unroll
    for (int k = 0; k < kKeysAtOnce; ++k) {
#pragma unroll
      for (int i = 0; i < kLaneElements; ++i) exponents[k] += query_[i] * keys[k][i];
    }
#pragma unroll 1
    for (int distance = decoding_.team_size / 2; distance > 0; distance /= 2) {
#pragma unroll
      for (float& exponent : exponents) exponent += __shfl_xor_sync(kAllLanes, exponent, distance);
    }

    const float old_maximum = maximum_;
#pragma unroll
    for (int k = 0; k < kKeysAtOnce; ++k) {
      if (first + k * step >= end) exponents[k] = -INFINITY;
      maximum_ = fmaxf(maximum_, exponents[k]);
    }
    const float shrink = ptx::exp2(old_maximum - softmax_shift(maximum_));
    total_ *= shrink;
#pragma unroll
    for (float& sum : sums_) sum *= shrink;
#pragma unroll
    for (int k = 0; k < kKeysAtOnce; ++k) {
      const float weight = ptx::exp2(exponents[k] - softmax_shift(maximum_));
      total_ += weight;
#pragma unroll
      for (int i = 0; i < kLaneElements; ++i) sums_[i] += weight * values[k][i];
    }
  }

  __device__ __forceinline__ void write(float* partial) const {
#pragma unroll
    for (int i = 0; i < kLaneElements; ++i) {
      if (column(i) < decoding_.head_dim) partial[column(i)] = sums_[i];
    }
    if (place_ != 0) return;
    partial[decoding_.head_dim] = maximum_;
    partial[decoding_.head_dim + 1] = total_;
  }

 private:
  /// This lane's elements of a row.
  struct Share {
    Pack<T, N> packs[kLaneElements / N];
    __device__ __forceinline__ float operator[](int i) const { return to_float(packs[i / N][i % N]); }
  };

  __device__ __forceinline__ int column(int i) const {
    return (i / N * decoding_.team_size + place_) * N + i % N;
  }

  /// Columns past the head repeat its first. The query is zero there, and the sums are not written.
  __device__ __forceinline__ Share load(const T* rows, int64_t row) const {
    Share share;
#pragma unroll
    for (int i = 0; i < kLaneElements; i += N) {
      const int start = column(i) < decoding_.head_dim ? column(i) : 0;
      share.packs[i / N] = load_pack<N>(rows + row * decoding_.head_dim + start);
    }
    return share;
  }

  const Decoding<T>& decoding_;
  int64_t first_row_;
  int place_;
  float query_[kLaneElements] = {};
  float sums_[kLaneElements] = {};
  float maximum_ = -INFINITY;
  float total_ = 0;
};

/// A thread block takes one split (blockIdx.y) of one sequence's keys. Without the second bound, ptxas
/// saves registers by putting off loads.
template <class T, int N>
__global__ void __launch_bounds__(kThreads, 4) attend_to_cache(const Decoding<T> decoding) {
  DALLE_SHARED(team_partials, float[kThreads * (kLaneElements + 2)]);
  const int64_t sequence = blockIdx.x;
  const int head_dim = decoding.head_dim;
  const int teams = kThreads / decoding.team_size;
  const int team = static_cast<int>(threadIdx.x) / decoding.team_size;
  const int begin = static_cast<int>(blockIdx.y) * decoding.keys_per_split;
  const int end = min(begin + decoding.keys_per_split, decoding.key_count);

  TeamMember<T, N> member(decoding, sequence);
  for (int first = begin; first < end; first += teams * kKeysAtOnce) member.attend(first + team, teams, end);
  member.write(team_partials + team * (head_dim + 2));
  __syncthreads();

  for (int column = threadIdx.x; column < head_dim; column += kThreads) {
    const Partial merged = merge(team_partials, teams, head_dim, column);
    if (decoding.splits == 1) {
      decoding.out[sequence * head_dim + column] = from_float<T>(merged.sum / merged.total);
      continue;
    }
    float* partial = decoding.partials + (sequence * decoding.splits + blockIdx.y) * (head_dim + 2);
    partial[column] = merged.sum;
    if (column != 0) continue;
    partial[head_dim] = merged.maximum;
    partial[head_dim + 1] = merged.total;
  }
}

/// A thread block for each sequence, and a thread for each column.
template <class T>
__global__ void merge_splits(const Decoding<T> decoding) {
  const int64_t first_split = int64_t{blockIdx.x} * decoding.splits;
  const Partial merged = merge(decoding.partials + first_split * (decoding.head_dim + 2), decoding.splits,
                               decoding.head_dim, threadIdx.x);
  decoding.out[grid_thread()] = from_float<T>(merged.sum / merged.total);
}

template <class T>
void decode(Context& context, const ops::CachedAttention& op) {
  const ops::AttentionShape& shape = op.shape;
  const int64_t sequences = shape.batch * shape.heads;
  const int64_t key_count = op.prefix + op.extra_keys.size();
  check_limits({shape.batch, key_count, shape.heads, shape.head_dim});

  // Few sequences would leave most of the card idle, so their keys are split.
  const auto team_size = static_cast<int>(std::bit_ceil(ceil_div<unsigned>(shape.head_dim, kLaneElements)));
  const int64_t wanted =
      ceil_div<int64_t>(context.card().multiprocessors * kBlocksPerMultiprocessor, sequences);
  const auto keys_per_split = round_up<int64_t>(ceil_div(key_count, std::min<int64_t>(wanted, kMaxSplits)),
                                                kThreads / team_size * kKeysAtOnce);
  const int64_t splits = ceil_div(key_count, keys_per_split);
  const Tensor partials =
      splits > 1 ? context.scratch(DType::fp32, sequences * splits, shape.head_dim + 2) : Tensor();

  const Decoding<T> decoding{.qkv = op.qkv.data<T>(),
                             .keys = op.cache.keys.data<T>(),
                             .values = op.cache.values.data<T>(),
                             .out = op.out.data<T>(),
                             .partials = partials.data<float>(),
                             .extra_keys = op.extra_keys.data<int32_t>(),
                             .capacity = op.cache.capacity,
                             .heads = static_cast<int>(shape.heads),
                             .head_dim = static_cast<int>(shape.head_dim),
                             .exponent_scale = score_scale(shape) * kLog2E,
                             .prefix = static_cast<int>(op.prefix),
                             .key_count = static_cast<int>(key_count),
                             .team_size = team_size,
                             .splits = static_cast<int>(splits),
                             .keys_per_split = static_cast<int>(keys_per_split)};
  const bool aligned = has_aligned_heads({op.qkv, op.cache.keys, op.cache.values}, shape.head_dim);
  launch(context, aligned ? attend_to_cache<T, kPackSize<T>> : attend_to_cache<T, 1>,
         {.grid = {sequences, splits}, .block = kThreads}, decoding);
  if (splits > 1) launch(context, merge_splits<T>, {.grid = sequences, .block = shape.head_dim}, decoding);
}

/// Moves bits, whatever their type. `shape.head_dim` counts Words.
template <class Word>
__global__ void store_in_cache(const Word* qkv, Word* keys, Word* values, ops::AttentionShape shape,
                               int64_t capacity, int64_t first_position) {
  const int64_t width = shape.heads * shape.head_dim;
  const int64_t row = grid_thread() / width;
  const int64_t column = grid_thread() % width;
  if (row >= shape.batch * shape.length) return;
  const int64_t sequence = row / shape.length * shape.heads + column / shape.head_dim;
  const int64_t position = first_position + row % shape.length;
  const int64_t to = (sequence * capacity + position) * shape.head_dim + column % shape.head_dim;
  const Word key = qkv[(3 * row + 1) * width + column];
  const Word value = qkv[(3 * row + 2) * width + column];
  keys[to] = key;
  values[to] = value;
}

template <class Word>
void store(Context& context, const ops::StoreKeysAndValues& op) {
  ops::AttentionShape shape = op.shape;
  shape.head_dim = shape.head_dim * size_of(op.qkv.type()) / int64_t{sizeof(Word)};
  const int64_t words = op.qkv.rows() * shape.heads * shape.head_dim;
  launch(context, store_in_cache<Word>, {.grid = ceil_div<int64_t>(words, kThreads), .block = kThreads},
         op.qkv.data<Word>(), op.cache.keys.data<Word>(), op.cache.values.data<Word>(), shape,
         op.cache.capacity, op.first_position);
}

}  // namespace
}  // namespace attention

void execute(Context& context, const ops::StoreKeysAndValues& op) {
  if (attention::has_aligned_heads({op.qkv, op.cache.keys, op.cache.values}, op.shape.head_dim)) {
    attention::store<uint4>(context, op);
  } else {
    attention::store<uint16_t>(context, op);
  }
}

void execute(Context& context, const ops::CachedAttention& op) {
  dispatch_float(op.qkv.type(), [&]<class T>(T) { attention::decode<T>(context, op); });
}

}  // namespace dalle::cuda
