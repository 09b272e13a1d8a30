#include <gtest/gtest.h>

#include "comm/ranks.hpp"

namespace dalle::comm {
namespace {

using test::backend;
using test::world;

constexpr int kPiece = 5;

/// Elements `first` on of 0, 1, 2, ..., times `factor`.
std::vector<float> counting(int first, int count, int factor) {
  std::vector<float> values(count);
  for (int index = 0; index < count; ++index) values[index] = static_cast<float>((first + index) * factor);
  return values;
}

TEST(ReduceScatter, LeavesEachRanksSumInPlaceOrInItsDestination) {
  Device& device = *backend().device;
  Collectives& collectives = *backend().collectives;
  const int rank = world().rank();
  const int ranks = world().size();
  const std::vector<float> own = counting(0, ranks * kPiece, rank + 1);
  const Tensor in_place = device.upload(own, 1, ranks * kPiece);
  const Tensor source = device.upload(own, 1, ranks * kPiece);
  const Tensor destination = device.upload(std::vector<float>(kPiece, NAN), 1, kPiece);

  const Collectives::Request first = collectives.reduce_scatter(in_place);
  collectives.finish(collectives.reduce_scatter_in({}, source, destination));
  collectives.finish(first);

  const std::vector<float> sums = counting(rank * kPiece, kPiece, ranks * (ranks + 1) / 2);
  EXPECT_EQ(device.download<float>(in_place.flat_range(rank * kPiece, kPiece)), sums);
  EXPECT_EQ(device.download<float>(destination), sums);
  EXPECT_EQ(device.download<float>(source), own);
}

}  // namespace
}  // namespace dalle::comm
