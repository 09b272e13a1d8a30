#include "optim/loss_scaler.hpp"

#include <gtest/gtest.h>

namespace dalle::optim {
namespace {

TEST(LossScaler, FollowsDeepSpeed) {
  LossScaler scaler({.window = 3});
  for (const double expected : {65536, 32768, 16384}) {
    EXPECT_TRUE(scaler.after_overflow());
    EXPECT_EQ(scaler.scale(), expected);
  }
  for (const double expected : {16384, 16384, 16384, 32768, 32768, 32768, 65536}) {
    scaler.after_clean_step();
    EXPECT_EQ(scaler.scale(), expected);
  }
  EXPECT_TRUE(scaler.after_overflow());
  EXPECT_EQ(scaler.scale(), 65536) << "growing refills the hysteresis";
}

TEST(LossScaler, GivesUpAtItsLowestScale) {
  LossScaler scaler({.initial_scale = 2, .hysteresis = 1});
  EXPECT_TRUE(scaler.after_overflow());
  EXPECT_FALSE(scaler.after_overflow());
  EXPECT_EQ(scaler.scale(), 1);
}

}  // namespace
}  // namespace dalle::optim
