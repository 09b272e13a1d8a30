// Ranks, stage and micro-batch change only the order of additions.

#include "program/program.hpp"

namespace dalle::test {
namespace {

// Losses here are near 3.5, so this is within 1e-5 of their value too.
constexpr double kTolerance = 2e-6;

class Layouts : public Program, public testing::WithParamInterface<int> {
 protected:
  void expect_every_stage_agrees(const std::string& input, const Words& settings) {
    const int ranks = GetParam();
    succeed(0, input, settings + Words{"output=plain", "zero.stage=0"});
    for (int stage = 0; stage <= 3; ++stage) {
      const std::string output = "stage" + std::to_string(stage);
      succeed(ranks, input,
              settings + Words{"output=" + output, "zero.stage=" + std::to_string(stage),
                               "train.micro_batch_size=" + std::to_string(1 + (stage + ranks) % 3)});
      expect_same_losses(output, "plain", kTolerance);
    }
  }
};

// The batch of 7 is smaller than the largest job, and the 23 training samples end an epoch within a batch.
TEST_P(Layouts, GiveDalleTheSameLossesAndGradientNorms) {
  expect_every_stage_agrees("dalle.toml", {});
  EXPECT_LT(metrics("plain").front().at("clip_factor"), 1);
}

INSTANTIATE_TEST_SUITE_P(Ranks, Layouts, testing::Values(1, 2, 3, 8));

class MoreModels : public Layouts {};

TEST_P(MoreModels, AgreeWithTiedWeightsLearntPositionsAndPatterns) {
  expect_every_stage_agrees("dalle.toml", {"model.share_input_output_emb=true", "model.rotary_emb=false",
                                           R"(model.attn_types=["axial_col", "conv_like"])"});
}

TEST_P(MoreModels, AgreeForTheVae) {
  write_pictures(13);
  expect_every_stage_agrees("vae.toml", {"train.batch_size=4"});
}

INSTANTIATE_TEST_SUITE_P(Ranks, MoreModels, testing::Values(3));

TEST_F(Program, SixteenBitsFollowFp32AtEveryStage) {
  succeed(0, "dalle.toml", {"output=fp32"});
  for (int stage = 0; stage <= 3; ++stage) {
    for (const std::string precision : {"bf16", "fp16"}) {
      const std::string output = precision + "_" + std::to_string(stage);
      succeed(2, "dalle.toml",
              {"output=" + output, "train.precision=" + precision, "zero.stage=" + std::to_string(stage)});
      expect_same_losses(output, "fp32", 0.02);
    }
  }
  EXPECT_EQ(metrics("fp16_3").back().at("loss_scale"), 65536);
  EXPECT_NE(metrics("bf16_3").back().at("loss"), metrics("fp32").back().at("loss"));
}

TEST_F(Program, SelftestPassesOnTheCpu) {
  const Outcome outcome = run(3, {"selftest"});
  EXPECT_EQ(outcome.code, 0);
  EXPECT_TRUE(mentions(outcome.output,
                       {"reduce-scatter", "stage 3 gives the one-rank gradient", "all checks passed"}));
}

}  // namespace
}  // namespace dalle::test
