#include <gtest/gtest.h>

#include <cmath>
#include <utility>

#include "kernels/host/host_device.hpp"
#include "nn/local_units.hpp"
#include "nn/transformer_layers.hpp"
#include "support/expect_error.hpp"

namespace dalle::nn {
namespace {

class WatchedUnits : public LocalUnits {
 public:
  using LocalUnits::LocalUnits;
  void gradient_complete(int unit) override { completed.push_back(unit); }

  std::vector<int> completed;
};

class Tape : public testing::Test {
 protected:
  WatchedUnits random_units() {
    WatchedUnits units(*device_, DType::fp32, parameters_);
    for (int unit = 0; unit < std::ssize(parameters_.units()); ++unit) {
      device_->run(ops::RandomFill{.out = units.weights(unit), .key = rng::derive(1, unit)});
    }
    return units;
  }

  std::unique_ptr<Device> device_ = make_host_device({.threads = 2});
  ParameterSet parameters_;
  Parameter table_ = parameters_.add_matrix(parameters_.add_unit(), "table", {7, 5}, {});
  Parameter square_ = parameters_.add_matrix(parameters_.add_unit(), "square", {5, 5}, {});
  Linear tied_head_{table_, parameters_.add_vector("bias", {7}, {})};
};

TEST_F(Tape, CompletesEachUnitOnceAfterItsLastUseAndFreesEverything) {
  WatchedUnits units = random_units();
  const Tensor total = device_->zeros(DType::fp64, 1, 1);
  for (int unit = 0; unit < 3; ++unit) units.gradient(unit);
  const int64_t before = device_->pool().bytes_in_use();

  Pass pass(*device_, units, {.training = true});
  linear_cross_entropy(pass, project(pass, project(pass, embed(pass, {{table_, {1, 2}}}), square_), square_),
                       tied_head_, std::vector{3, 4}, {total, 1});
  EXPECT_TRUE(units.completed.empty());
  pass.backward();
  EXPECT_EQ(units.completed, (std::vector{tied_head_.bias.unit, square_.unit, table_.unit}));
  EXPECT_EQ(device_->pool().bytes_in_use(), before);
}

TEST_F(Tape, AHeadInSeveralChunksEqualsItsRowsTakenApart) {
  constexpr int kRows = 1301;
  const auto run = [&](int rows_at_once) {
    WatchedUnits units = random_units();
    const Tensor total = device_->zeros(DType::fp64, 1, 1);
    for (int first = 0; first < kRows; first += rows_at_once) {
      std::vector<int32_t> ids;
      std::vector<int32_t> labels;
      for (int row = first; row < std::min(first + rows_at_once, kRows); ++row) {
        ids.push_back(static_cast<int32_t>(rng::bits(1, row) % 7));
        labels.push_back(static_cast<int32_t>(rng::bits(2, row) % 7));
      }
      Pass pass(*device_, units, {.training = true});
      linear_cross_entropy(pass, embed(pass, {{table_, ids}}), tied_head_, labels, {total, 1.0F / kRows});
      pass.backward();
    }
    std::vector<float> results = device_->download<float>(units.gradient(table_.unit));
    results.push_back(static_cast<float>(device_->download<double>(total)[0] / kRows));
    return results;
  };
  const std::vector<float> chunked = run(kRows);
  const std::vector<float> apart = run(100);
  EXPECT_GT(std::abs(apart.front()), 1e-3);
  for (std::size_t index = 0; index < apart.size(); ++index)
    EXPECT_NEAR(chunked[index], apart[index], 1e-6) << index;
}

TEST_F(Tape, APassThatDoesNotTrainHasNoDropoutAndNoTape) {
  WatchedUnits units = random_units();
  Pass pass(*device_, units);
  EXPECT_EQ(pass.next_dropout(0.5F, 1).probability, 0);
  EXPECT_FALSE(embed(pass, {{table_, {1}}}).gradient);
  pass.backward();
  EXPECT_TRUE(units.completed.empty());
}

TEST_F(Tape, ALayerOverwritesOnlyAnInputThatNothingElseCanRead) {
  WatchedUnits units = random_units();
  Pass pass(*device_, units, {.training = true});
  const auto fresh = [&] { return project(pass, embed(pass, {{table_, {1, 2}}}), table_); };
  const auto refused = [&](Var x) {
    return test::throws<Error>([&] { add_bias(pass, std::move(x), tied_head_.bias, false); },
                               {"add_bias", "overwrite"});
  };
  const Var held = fresh();
  EXPECT_TRUE(refused(held));
  EXPECT_TRUE(refused({device_->zeros(DType::fp32, 2, 7)}));
  // The backward steps of these two read the value.
  EXPECT_TRUE(refused(add_bias(pass, fresh(), tied_head_.bias, true)));
  Var multiplied = fresh();
  mix_rows(pass, multiplied, table_);
  EXPECT_TRUE(refused(std::move(multiplied)));

  Var summed = fresh();
  add(pass, summed, fresh());
  const void* memory = summed.value.data();
  EXPECT_EQ(add_bias(pass, std::move(summed), tied_head_.bias, false).value.data(), memory);
}

TEST(Parameters, StartOn256ByteBoundariesAndRefuseAbsurdSizes) {
  ParameterSet parameters;
  const int unit = parameters.add_unit();
  parameters.add_matrix(unit, "first", {3, 43}, {});
  const Parameter second = parameters.add_matrix(unit, "second", {2, 3, 4, 4}, {}, 3);
  EXPECT_EQ(second.offset * size_of(DType::bf16), 512);
  EXPECT_EQ(second.cols, 48);
  EXPECT_EQ(parameters.count(), 129 + 96);
  EXPECT_EQ(parameters.name_of(second.row_range(1, 1)), "second");
  EXPECT_TRUE(test::throws([&] { parameters.add_matrix(unit, "huge", {1L << 40, 1L << 40}, {}); }, {"huge"}));
}

}  // namespace
}  // namespace dalle::nn
