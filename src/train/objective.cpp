#include "train/objective.hpp"

#include <algorithm>

namespace dalle {

std::vector<comm::Range> micro_batches(const comm::World& world, int64_t batch_size,
                                       int64_t micro_batch_size) {
  const int64_t own = world.share_of(batch_size).count;
  const int64_t largest_share = comm::share_of(batch_size, 0, world.size()).count;
  std::vector<comm::Range> parts;
  for (int64_t start = 0; start < largest_share; start += micro_batch_size) {
    const int64_t first = std::min(start, own);
    parts.push_back({first, std::min(micro_batch_size, own - first)});
  }
  return parts;
}

void Passes::run(const std::function<void(nn::Pass&, comm::Range)>& forward) const {
  const std::vector<comm::Range> parts = micro_batches(engine.world(), batch_size, micro_batch_size);
  for (const comm::Range& part : parts) {
    nn::PassOptions placed = options;
    placed.first_sample = own().first + part.first;
    engine.run_pass(placed, &part == &parts.back(), [&](nn::Pass& running) { forward(running, part); });
  }
}

}  // namespace dalle
