#include "data/tokens/token_dataset.hpp"
#include "io/stored_files.hpp"
#include "program/program.hpp"

namespace dalle::test {
namespace {

namespace fs = std::filesystem;

class BadInput : public Program {
 protected:
  /// On three ranks: one message, exit code 2, and nothing written.
  void expect_refusal(const std::string& input, const Words& overrides,
                      std::initializer_list<std::string_view> words) const {
    const std::string before = listing();
    const Outcome outcome = attempt(3, input, overrides);
    EXPECT_EQ(outcome.code, 2) << outcome.output;
    EXPECT_EQ(occurrences(outcome.output, "error: "), 1) << outcome.output;
    EXPECT_TRUE(mentions(outcome.output, words));
    EXPECT_EQ(listing(), before);
  }
};

TEST_F(BadInput, AMisspeltKey) {
  folder_.write("typo.toml", file_bytes(folder_ / "dalle.toml") + "lerning_rate = 1\n");
  expect_refusal("typo.toml", {}, {"typo.toml", "lerning_rate", "optimizer.learning_rate"});
}

TEST_F(BadInput, AWrongType) { expect_refusal("dalle.toml", {"model.dim=wide"}, {"model.dim", "wide"}); }

TEST_F(BadInput, MissingFiles) {
  expect_refusal("absent.toml", {}, {"absent.toml"});
  expect_refusal("dalle.toml", {"data.tokens=absent.h5"}, {"absent.h5"});
  expect_refusal("vae.toml", {}, {"pictures"});
  expect_refusal("generate.toml", {}, {"generate.model", "run"});
}

TEST_F(BadInput, ACutTokenFile) {
  fs::resize_file(folder_ / "tokens.h5", fs::file_size(folder_ / "tokens.h5") / 2);
  expect_refusal("dalle.toml", {}, {"tokens.h5"});
}

TEST_F(BadInput, AnIdOutsideTheVocabulary) {
  edit_value(folder_ / "tokens.h5", "image_tokens", 17 * 15 + 4, 29);
  expect_refusal("dalle.toml", {}, {"tokens.h5", "image_tokens", "row 17", "29"});
}

TEST_F(BadInput, AnIdInAFileTooLargeToScanEndsEveryRankWhenItIsRead) {
  // Long captions that the model cuts make the file large and the steps short.
  const io::TokenFormat format{
      .grid_rows = 1, .grid_columns = 2, .text_length = 65536, .num_image_tokens = 9, .num_text_tokens = 9};
  const std::int64_t rows = data::kScanAtStartIds / format.text_length + 1;
  io::TokenFileWriter writer(folder_ / "large.h5", format);
  writer.append(std::vector(rows, io::EncodedSample{"key", {1, 2}, {{"", {3}}}}));
  writer.finish();
  edit_value(folder_ / "large.h5", "image_tokens", 2 * 503, 9);

  const Outcome outcome = attempt(3, "dalle.toml",
                                  {"data.tokens=large.h5", "data.validation_samples=0", "text.max_length=2",
                                   "train.batch_size=64", "train.steps=17", "zero.stage=3"});
  EXPECT_EQ(outcome.code, 2);
  EXPECT_EQ(occurrences(outcome.output, "error: "), 1) << outcome.output;
  EXPECT_TRUE(mentions(outcome.output, {"parameters", "large.h5", "row 503"}));
}

TEST_F(BadInput, AModelThatDiffersFromTheCheckpointInOutput) {
  succeed(0, "dalle.toml");
  expect_refusal("dalle.toml", {"model.depth=3", "train.allow_changes=true"},
                 {"step_00000006", "model.depth was 2 and is now 3"});
  edit_value(folder_ / "tokens.h5", "image_tokens", 0, 28);
  expect_refusal("dalle.toml", {"train.steps=7"}, {"data.tokens holds other data"});
  expect_refusal("generate.toml", {}, {"\"dark\"", "text.tokenizer"});
}

TEST_F(BadInput, AnOutputThatHoldsAnotherTasksRun) {
  write_pictures(8);
  succeed(0, "vae.toml");
  expect_refusal("dalle.toml", {"output=vae", "data.source=pictures", "vae.path=vae"},
                 {"vae holds a run of train_vae"});
}

TEST_F(BadInput, AnExportThatWouldFailAfterTraining) {
  fs::create_directory(folder_ / "folder.pt");
  expect_refusal("dalle.toml", {"train.export=folder.pt"}, {"train.export", "is a folder"});
  expect_refusal("dalle.toml", {"train.export=checkpoint.h5"}, {"train.export", "kept for checkpoints"});
  expect_refusal("dalle.toml", {"train.export=a.pt", "model.qk_norm=true"},
                 {"train.export", "model.qk_norm"});
}

TEST_F(BadInput, AModelThatCannotFit) {
  expect_refusal("dalle.toml", {"model.dim=3e5"}, {"does not fit", "zero.stage"});
}

TEST_F(BadInput, AnOutputThatWouldDestroySomething) {
  expect_refusal("dalle.toml", {"output=tokens.h5"}, {"output", "tokens.h5"});
  expect_refusal("dalle.toml", {"output=tokens.h5/run"}, {"output", "tokens.h5/run"});
  expect_refusal("encode.toml", {"output=vae.toml"}, {"vae.toml", "not a token file"});
}

TEST_F(BadInput, AFolderOfBrokenPictures) {
  write_pictures(8);
  succeed(0, "vae.toml");
  for (int number = 0; number < 30; ++number) {
    folder_.write("broken/" + std::to_string(number) + ".jpg", "<html>404</html>");
    folder_.write("broken/" + std::to_string(number) + ".txt", "a bird");
  }
  expect_refusal("vae.toml", {"data.source=broken", "output=other"}, {"broken", ".jpg"});
  expect_refusal("encode.toml", {"data.source=broken", "output=new/tokens.h5"},
                 {"broken", "data.max_bad_share"});
}

TEST_F(BadInput, IsReportedAndHelpIsGivenWhereMpiCannotStart) {
  EXPECT_EQ(occurrences(run(3, {"--help"}).output, "Usage:"), 1);
  environment_ = {"OMPI_MCA_pml=absent"};
  EXPECT_TRUE(mentions(run(0, {"--help"}).output, {"Usage:"}));
  EXPECT_EQ(run(0, {"inspect", "tokens.h5"}).code, 0);
  EXPECT_EQ(run(0, {"inspect", "absent.h5"}).code, 2);
}

TEST_F(Program, AReportThatCannotBeWrittenIsAFailure) {
  wrapper_ = {"sh", "-c", R"(exec "$@" >/dev/full)", "sh"};
  const Outcome outcome = run(0, {"inspect", "tokens.h5", "--json"});
  EXPECT_EQ(outcome.code, 1);
  EXPECT_TRUE(mentions(outcome.output, {"cannot write to standard output"}));
}

TEST_F(BadInput, IsNotAFileAsWindowsSavesIt) {
  succeed(0, "dalle.toml", {"optimizer.learning_rate=1.0", "train.steps=2"});
  std::string saved = "\xEF\xBB\xBF";
  for (const char byte : file_bytes(folder_ / "dalle.toml"))
    saved += byte == '\n' ? std::string("\r\n") : std::string(1, byte);
  saved.replace(saved.find("steps = 6"), 9, "steps = 2e0");
  saved.replace(saved.find("3e-3"), 4, "1");
  folder_.write("windows.toml", saved);
  succeed(0, "windows.toml", {"output=windows"});
  expect_same_losses("windows", "run", 0);
}

}  // namespace
}  // namespace dalle::test
