#include <gtest/gtest.h>

#include "comm/ranks.hpp"
#include "runtime/threads.hpp"
#include "support/expect_error.hpp"

namespace dalle::comm {
namespace {

using test::world;

TEST(Shares, TileAnyTotalAndDifferByAtMostOne) {
  for (std::uint32_t trial = 0; trial < 500; ++trial) {
    const int64_t total = rng::bits(1, trial) % 100;
    const int ranks = 1 + static_cast<int>(rng::bits(2, trial) % 40);
    int64_t next = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const Range share = share_of(total, rank, ranks);
      ASSERT_EQ(share.first, next);
      ASSERT_LE(share.count, share_of(total, 0, ranks).count);
      ASSERT_GE(share.count, total / ranks);
      next += share.count;
    }
    ASSERT_EQ(next, total);
  }
}

TEST(Threads, FollowTheRanksShareOfTheCores) {
  const std::vector<int> socket{0, 1, 2, 3};
  EXPECT_DOUBLE_EQ(share_of_cores(socket, {socket}), 4);
  EXPECT_DOUBLE_EQ(share_of_cores(socket, {socket, socket, {4, 5}}), 2);
  EXPECT_DOUBLE_EQ(share_of_cores({4, 5}, {socket, socket, {4, 5}}), 2);
  EXPECT_DOUBLE_EQ(share_of_cores({0}, {{0}, {0}}), 0.5);
}

TEST(World, ExchangesBytesOfAnyLength) {
  ASSERT_EQ(world().size(), 3);
  const std::vector<std::string> all{"", std::string(1, '\0'), std::string(100000, 'x')};
  EXPECT_EQ(world().all_gather(all[world().rank()]), all);
  EXPECT_EQ(world().gather(all[world().rank()]), world().is_root() ? all : std::vector<std::string>{});
  EXPECT_EQ(world().broadcast(all[2 - world().rank()]), all[2]);
  EXPECT_EQ(world().broadcast(all[world().rank()]), "");
  EXPECT_EQ(world().max(world().rank()), 2);
  EXPECT_EQ(world().min(world().rank() + 1), 1);
}

TEST(World, GivesOneRanksErrorToAllWithItsKind) {
  const auto fail_on = [](int rank, const auto& error) {
    world().run_or_fail_all([&] {
      if (world().rank() == rank) throw error;
    });
  };
  EXPECT_TRUE(test::throws<InputError>([&] { fail_on(2, InputError("bad row")); }, {"rank 2: bad row"}));
  try {
    fail_on(0, Error("disk full"));
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "disk full");
    EXPECT_EQ(dynamic_cast<const InputError*>(&error), nullptr);
  }
}

}  // namespace
}  // namespace dalle::comm
