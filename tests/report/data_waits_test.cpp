#include "report/data_waits.hpp"

#include <gtest/gtest.h>

#include <vector>

#include "support/expect_error.hpp"

namespace dalle {
namespace {

/// For steps of a second, of which the first waits throughout.
std::vector<std::string> advice_for(DataWaits waits, double waiting) {
  std::vector<std::string> all;
  for (int step = 1; step <= 100; ++step) {
    if (const auto advice = waits.add(1, step == 1 ? 1 : waiting, step)) all.push_back(*advice);
  }
  return all;
}

TEST(DataWaits, AreNamedOnceWithTheRemedyAndOnlyIfTheyTakeMostOfTheTime) {
  EXPECT_TRUE(advice_for({true, true}, 0.45).empty());
  const std::vector<std::string> on_gpu = advice_for({true, true}, 0.8);
  ASSERT_EQ(on_gpu.size(), 1U);
  EXPECT_TRUE(test::mentions(on_gpu[0], {"80%", "waiting for data", "--cpus-per-task"}));
  EXPECT_TRUE(test::mentions(advice_for({true, false}, 0.8).at(0), {"more ranks"}));
  EXPECT_TRUE(test::mentions(advice_for({false, true}, 0.8).at(0), {"token files"}));
}

}  // namespace
}  // namespace dalle
