// Held-out samples stay so, trained ones never join them, and evaluate measures what it is given.

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "io/checkpoint/run_folder.hpp"
#include "program/datasets.hpp"
#include "train/datasets/sample_record.hpp"

namespace dalle::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFlatters = "may flatter";

class HeldOut : public Datasets {
 protected:
  /// The checksums of the held-out pictures.
  std::set<std::uint64_t> held_out(const std::string& run_folder) const {
    const io::CheckpointReader checkpoint(io::resolve_checkpoint(folder_ / run_folder));
    const SampleRecord record = SampleRecord::in(checkpoint).value();
    std::set<std::uint64_t> pictures;
    for (const PlacedSample& sample : record.held_out) pictures.insert(sample.id.picture);
    return pictures;
  }

  std::string evaluate(int ranks, const Words& overrides) const {
    fs::remove_all(folder_ / "figures");
    return succeed(ranks, "evaluate.toml", overrides);
  }

  double figure(const char* name) const {
    return nlohmann::json::parse(file_bytes(folder_ / "figures/evaluation.json")).at(name);
  }
};

class HeldOutOfEachTrainer : public HeldOut, public testing::WithParamInterface<std::string> {
 protected:
  std::string input() const { return GetParam() + ".toml"; }
  const char* figure_name() const { return GetParam() == "vae" ? "validation_psnr" : "validation_loss"; }

  /// The weights stand still, so the figure depends on the samples alone.
  const Words still_{"output=run", "optimizer.learning_rate=0", "train.allow_changes=true"};
};

TEST_P(HeldOutOfEachTrainer, StaysWhenDataIsAddedRenamedOrRemoved) {
  succeed(0, input(), still_ + Words{"train.steps=1"});
  const double before = metrics("run").back().at(figure_name());
  const std::set<std::uint64_t> pictures = held_out("run");
  ASSERT_EQ(pictures.size(), 4);

  fs::rename(folder_ / "pictures", folder_ / "old");
  write_pairs("pictures", "a", 50, 7);
  write_pairs("pictures", "p", 70, 12);
  fs::rename(folder_ / "old", folder_ / "pictures/old");
  succeed(3, input(), still_ + Words{"train.steps=2"});
  EXPECT_EQ(held_out("run"), pictures);
  EXPECT_NEAR(metrics("run").back().at(figure_name()), before, 1e-4);

  // Each of the four stretches had one.
  for (const char* name : {"pa.png", "pb.png", "pc.png"}) fs::remove(folder_ / "pictures/old" / name);
  for (const char* name : {"pa.png", "pb.png", "pc.png"}) fs::remove(folder_ / "pictures" / name);
  EXPECT_TRUE(mentions(succeed(0, input(), still_ + Words{"train.steps=3", "data.validation_samples=9"}),
                       {"data.validation_samples is 9, but 3 are held out"}));
  EXPECT_EQ(metrics("run").back().at("validation_samples"), 3);
  for (const std::uint64_t picture : held_out("run")) EXPECT_TRUE(pictures.contains(picture));
}

TEST_P(HeldOutOfEachTrainer, EvaluateKnowsTrainedSamplesByTheirContent) {
  succeed(0, input(), {"output=run"});
  copy("pictures", "moved");
  EXPECT_EQ(occurrences(evaluate(0, {"evaluate.model=run", "data.source=moved"}), kFlatters), 0);
  EXPECT_EQ(figure("samples"), 4);

  write_pairs("same_names", "p", 50, 12);
  EXPECT_EQ(occurrences(evaluate(0, {"evaluate.model=run", "data.source=same_names"}), kFlatters), 0);
  EXPECT_EQ(figure("samples"), 12);

  // Two of any three neighbours were trained on.
  write_pairs("same_names", "leaked_", 0, 3);
  ASSERT_EQ(run(0, {"export", "run", "model.h5"}).code, 0);
  EXPECT_TRUE(mentions(evaluate(3, {"evaluate.model=model.h5", "data.source=same_names"}),
                       {"at least 2 of these samples"}));
  EXPECT_EQ(figure("samples"), 15);
}

INSTANTIATE_TEST_SUITE_P(EveryTrainer, HeldOutOfEachTrainer, testing::Values("source", "vae", "clip"),
                         [](const auto& each) { return each.param; });

TEST_F(HeldOut, ARunOfTheFirstReleaseKeepsItsSamplesOrSaysThatItCannot) {
  fs::remove_all(folder_ / "pictures");
  fs::copy(fs::path(STORED_FORMATS) / "runs_v1", folder_.path(), fs::copy_options::recursive);
  for (const char* name : {"same", "late"}) copy("vae", name);
  succeed(0, "same/input.toml");
  copy("pictures", "more");
  write_pairs("more", "0", 50, 5);
  const Words more{"data.source=more", "train.allow_changes=true"};
  succeed(0, "vae/input.toml", more);
  EXPECT_EQ(held_out("vae").size(), 2);
  EXPECT_EQ(held_out("vae"), held_out("same"));
  succeed(0, "fp16/input.toml", more + Words{"vae.path=fp16"});
  EXPECT_EQ(metrics("fp16").back().at("validation_samples"), 2);

  fs::remove_all(folder_ / "pictures");
  EXPECT_TRUE(mentions(succeed(0, "late/input.toml", more), {"no more held-out figures"}));
  EXPECT_FALSE(metrics("late").back().contains("validation_psnr"));
}

TEST_F(HeldOut, CopiesOfHeldOutPicturesAreNotTrainedOn) {
  succeed(0, "vae.toml");
  write_pairs("pictures", "again_", 0, 12);
  EXPECT_TRUE(mentions(succeed(3, "vae.toml", {"train.steps=5", "train.allow_changes=true"}),
                       {"4 sample(s) are not trained on", "16 samples in batches"}));
  EXPECT_TRUE(mentions(succeed(0, "vae.toml", {"train.steps=6"}), {"16 samples in batches", "samples 4"}));
}

TEST_F(HeldOut, FineTuningOnMoreDataHoldsOutWhatTheParentDid) {
  succeed(0, "vae.toml");
  write_pairs("pictures", "a", 50, 7);
  succeed(0, "vae.toml", {"output=tuned", "train.init_from=vae"});
  EXPECT_EQ(held_out("tuned"), held_out("vae"));

  succeed(0, "vae.toml", {"output=all", "data.validation_samples=0"});
  EXPECT_TRUE(mentions(succeed(0, "vae.toml", {"output=late", "train.init_from=all"}), {kFlatters}));
}

TEST_F(HeldOut, ADalleScoresTheSameOnPicturesAsOnTheirTokens) {
  succeed(0, "source.toml");
  write_pairs("other", "p", 50, 11);
  folder_.write("other/pb.png", "no picture");
  succeed(0, "encode.toml", {"data.source=other", "vae.path=run", "text.tokenizer=run", "text.max_length=6"});
  EXPECT_EQ(occurrences(evaluate(0, {"evaluate.model=run", "data.tokens=encoded.h5"}), kFlatters), 0);
  const double loss = figure("loss");
  evaluate(3, {"evaluate.model=run", "data.source=other"});
  EXPECT_NEAR(figure("loss"), loss, 1e-5);
  EXPECT_EQ(figure("samples"), 10);
  EXPECT_EQ(figure("skipped_samples"), 1);
  EXPECT_TRUE(
      mentions(evaluate(0, {"evaluate.model=run", "data.tokens=run/tokens.h5", "data.validation_samples=0"}),
               {"at least 8 of these samples"}));
}

TEST_F(HeldOut, TheModelsOwnSourceIsReadWithItsKeysWhetherNamedOrNot) {
  std::string table = "image,caption,better\n";
  for (char letter = 'a'; letter <= 'l'; ++letter)
    table += std::string("pictures/p") + letter + ".png,the same,thing " + letter + "\n";
  folder_.write("all.csv", table);
  copy("all.csv", "copied.csv");
  succeed(0, "clip.toml", {"data.source=all.csv", "data.caption_column=better", "text.max_length=16"});
  for (const Words& named : {Words{}, Words{"data.source=./all.csv"}, Words{"data.source=copied.csv"}}) {
    evaluate(0, named + Words{"evaluate.model=clip"});
    EXPECT_EQ(figure("samples"), 4);
    EXPECT_EQ(figure("captions"), 4);
  }
  write_pairs("other", "p", 50, 5);
  evaluate(0, {"evaluate.model=clip", "data.source=other"});
  EXPECT_EQ(figure("captions"), 5);
}

}  // namespace
}  // namespace dalle::test
