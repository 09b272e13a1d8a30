#include "zero/placement.hpp"

#include <gtest/gtest.h>

#include <array>

#include "kernels/counting_device.hpp"

namespace dalle::zero {
namespace {

TEST(Placement, TheRanksPiecesCoverAUnitOnce) {
  for (std::uint32_t trial = 0; trial < 200; ++trial) {
    nn::ParameterSet parameters;
    const int unit = parameters.add_unit();
    for (std::uint32_t tensor = 0; tensor <= rng::bits(trial, 0) % 4; ++tensor) {
      parameters.add_matrix(unit, "w", {1 + rng::bits(trial, 2 + tensor) % 3000}, {});
    }
    const int ranks = 1 + static_cast<int>(rng::bits(trial, 1) % 50);
    const Tier tier = trial % 2 == 0 ? Tier::device : Tier::disk;
    int64_t covered = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const Placement where(parameters.units()[unit], {3, DType::bf16, rank, ranks, {tier, tier}});
      ASSERT_EQ(where.piece * size_of(where.type) % (tier == Tier::disk ? 4096 : 256), 0);
      ASSERT_EQ(where.first_updated(), covered);
      covered += where.length(where.shard_optimizer);
    }
    ASSERT_GE(covered, parameters.units()[unit].size);
  }
}

constexpr int64_t kSize = 1 << 20;

/// For each parameter with two optimizer states: on the device, in host memory and on disk.
std::array<double, 3> bytes_by_tier(const Layout& layout, bool frozen = false) {
  CountingDevice device;
  Traffic traffic;
  Tiers tiers(device, false, traffic);
  const UnitState state(tiers, Placement({.size = kSize, .frozen = frozen}, layout), 2);
  const auto each = [&](Tier tier) { return static_cast<double>(tiers.kept(tier).total()) / kSize; };
  EXPECT_EQ(device.peak_bytes(), (each(Tier::device) + each(Tier::host)) * kSize);
  return {each(Tier::device), each(Tier::host), each(Tier::disk)};
}

TEST(Placement, OffloadMovesStateEvenOnOneRank) {
  using Bytes = std::array<double, 3>;
  EXPECT_EQ(bytes_by_tier({1, DType::bf16, 0, 1, {Tier::host}}), (Bytes{6, 16, 0}));
  EXPECT_EQ(bytes_by_tier({2, DType::bf16, 0, 1, {Tier::host}}), (Bytes{2, 16, 0}));
  EXPECT_EQ(bytes_by_tier({1, DType::fp32, 0, 1, {Tier::disk}}), (Bytes{8, 0, 8}));
  EXPECT_EQ(bytes_by_tier({3, DType::bf16, 0, 4, {Tier::disk, Tier::host}}), (Bytes{0, 0.5, 4}));
  EXPECT_EQ(bytes_by_tier({3, DType::fp32, 0, 1, {Tier::disk, Tier::disk}}), (Bytes{0, 0, 16}));
  EXPECT_EQ(bytes_by_tier({3, DType::bf16, 0, 1, {.weights = Tier::disk}}, true), (Bytes{0, 0, 2}));
}

TEST(Placement, TakesTheBytesOfZerosFormulas) {
  const auto bytes_each = [](int stage, DType precision, bool frozen = false) {
    return bytes_by_tier({stage, precision, 0, 4}, frozen).front();
  };
  EXPECT_EQ(bytes_each(0, DType::fp32), 16);
  EXPECT_EQ(bytes_each(1, DType::fp32), 8 + 8 / 4.0);
  EXPECT_EQ(bytes_each(2, DType::fp32), 4 + 12 / 4.0);
  EXPECT_EQ(bytes_each(3, DType::fp32), 16 / 4.0);
  EXPECT_EQ(bytes_each(1, DType::bf16), 6 + 12 / 4.0);
  EXPECT_EQ(bytes_each(3, DType::bf16), 18 / 4.0);
  EXPECT_EQ(bytes_each(0, DType::fp32, true), 4);
  EXPECT_EQ(bytes_each(0, DType::bf16, true), 2);
}

}  // namespace
}  // namespace dalle::zero
