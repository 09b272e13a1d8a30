#include <array>

#include "cuda_sim/builtins.hpp"

namespace dalle::cuda_sim {
namespace {

struct ShuffleLane {
  std::uint64_t offered;
  int source;
  std::uint64_t received;
};

struct BallotLane {
  bool predicate;
  unsigned votes;
};

/// Lanes form groups of `width`. One whose source lies past its group keeps its own value.
int source_lane(Shuffle kind, int self, int operand, int width) {
  const int first = self & ~(width - 1);
  operand &= kLanes - 1;
  if (kind == Shuffle::indexed) return first + (operand & (width - 1));
  if (kind == Shuffle::up) return self - operand >= first ? self - operand : self;
  const int source = kind == Shuffle::down ? self + operand : self ^ operand;
  return source < first + width ? source : self;
}

}  // namespace

std::uint64_t shuffle_bits(Shuffle kind, unsigned mask, std::uint64_t bits, int operand, int width) {
  if (width < 1 || width > kLanes || (width & (width - 1)) != 0) {
    fault("a shuffle cannot have width " + std::to_string(width));
  }
  // What comes from a lane that takes no part is undefined: here, a NaN.
  ShuffleLane mine{bits, source_lane(kind, lane(), operand, width), ~std::uint64_t{0}};
  const WarpAction exchange = [](void* const* blocks) {
    for (int index = 0; index < kLanes; ++index) {
      auto* to = static_cast<ShuffleLane*>(blocks[index]);
      if (to == nullptr || blocks[to->source] == nullptr) continue;
      to->received = static_cast<ShuffleLane*>(blocks[to->source])->offered;
    }
  };
  constexpr std::array kNames = {"__shfl_sync", "__shfl_up_sync", "__shfl_down_sync", "__shfl_xor_sync"};
  warp_rendezvous(kNames[static_cast<int>(kind)], &mine, exchange, mask);
  return mine.received;
}

unsigned ballot(unsigned mask, bool predicate) {
  BallotLane mine{predicate, 0};
  const WarpAction count = [](void* const* blocks) {
    unsigned votes = 0;
    for (int index = 0; index < kLanes; ++index) {
      if (blocks[index] != nullptr && static_cast<BallotLane*>(blocks[index])->predicate)
        votes |= 1U << index;
    }
    for (int index = 0; index < kLanes; ++index) {
      if (blocks[index] != nullptr) static_cast<BallotLane*>(blocks[index])->votes = votes;
    }
  };
  warp_rendezvous("__syncwarp or a vote", &mine, count, mask);
  return mine.votes;
}

}  // namespace dalle::cuda_sim
