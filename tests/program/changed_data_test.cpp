// Every trainer notices other data under the same names, and accepts data that has only moved.

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "data/tokens/token_dataset.hpp"
#include "io/stored_files.hpp"
#include "io/tokens/writer.hpp"
#include "program/datasets.hpp"

namespace dalle::test {
namespace {

namespace fs = std::filesystem;

/// The files of a folder that any process reads from.
class Reads {
 public:
  explicit Reads(const fs::path& folder) {
    EXPECT_GE(inotify_add_watch(events_, folder.c_str(), IN_ACCESS), 0);
  }
  ~Reads() { close(events_); }
  Reads(const Reads&) = delete;
  Reads& operator=(const Reads&) = delete;

  std::set<std::string> take() const {
    std::set<std::string> names;
    std::array<char, 1 << 16> bytes{};
    for (ssize_t size = 0; (size = read(events_, bytes.data(), bytes.size())) > 0;) {
      for (ssize_t at = 0; at < size;) {
        inotify_event event{};
        std::memcpy(&event, &bytes[at], sizeof(event));
        if (event.len > 0) names.insert(&bytes[at + sizeof(event)]);
        at += static_cast<ssize_t>(sizeof(event) + event.len);
      }
    }
    return names;
  }

 private:
  int events_ = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
};

void write_rows(const fs::path& path, int first, int count, std::int64_t text_length = 3) {
  io::TokenFileWriter writer(path, {.grid_rows = 1,
                                    .grid_columns = 2,
                                    .text_length = text_length,
                                    .num_image_tokens = 99,
                                    .num_text_tokens = 9});
  std::vector<io::EncodedSample> rows;
  for (int row = first; row < first + count; ++row)
    rows.push_back({"", {row / 90, row % 90}, {{"", {1 + row % 8}}}});
  writer.append(rows);
  writer.finish();
}

class ChangedData : public Datasets, public testing::WithParamInterface<std::string> {};

TEST_P(ChangedData, IsNamedAndMovedDataIsAccepted) {
  const std::string input = GetParam() + ".toml";
  succeed(0, input, {"train.steps=1"});
  copy("pictures", "moved");
  fs::remove_all(folder_ / "pictures");
  const Words moved{"data.source=moved", "train.steps=3"};
  succeed(3, input, {"data.source=moved", "train.steps=2"});

  const std::string picture = file_bytes(folder_ / "moved/pk.png");
  folder_.write("moved/pk.png", noise(99));
  EXPECT_TRUE(
      mentions(refusal(3, input, moved), {"pk.png in moved is another picture", "train.allow_changes"}));
  fs::remove(folder_ / "moved/pk.png");
  EXPECT_TRUE(mentions(refusal(0, input, moved), {"pk.png in moved is gone"}));
  folder_.write("moved/pk.png", picture);
  folder_.write("moved/pd.txt", "thing 4");
  if (GetParam() != "vae") {
    EXPECT_TRUE(mentions(refusal(0, input, moved), {"pd.png in moved has other captions"}));
  }
  succeed(0, input, moved + Words{"train.allow_changes=true"});
  succeed(0, input, {"data.source=moved", "train.steps=4"});
}

INSTANTIATE_TEST_SUITE_P(EveryTrainer, ChangedData, testing::Values("source", "vae", "clip"),
                         [](const auto& each) { return each.param; });

TEST_F(Datasets, ARequeuedJobReadsOnlyWhatDiffers) {
  succeed(0, "source.toml");
  const Reads reads(folder_ / "pictures");
  folder_.write("pictures/pe.png", noise(4));
  // Opening a source looks at its first caption.
  const std::set<std::string> always{"pa.txt"};
  succeed(0, "source.toml", {"train.steps=2"});
  EXPECT_EQ(reads.take(), (std::set<std::string>{"pa.txt", "pe.png", "pe.txt"}));
  succeed(0, "source.toml", {"train.steps=3"});
  EXPECT_EQ(reads.take(), always);
}

TEST_F(Datasets, ARunThatContinuesFromItsRecordComparesItsSourceWhileThatIsThere) {
  succeed(0, "source.toml");
  folder_.write("pictures/pk.png", noise(99));
  EXPECT_TRUE(mentions(refusal(0, "run/input.toml", {"train.steps=2"}), {"pk.png"}));
  EXPECT_TRUE(mentions(refusal(0, "train_dalle", {"output=run", "train.steps=2"}), {"pk.png"}));
  succeed(0, "run/input.toml", {"train.steps=2", "data.tokens=run/tokens.h5"});
  fs::remove_all(folder_ / "pictures");
  succeed(0, "run/input.toml", {"train.steps=3"});
}

TEST_F(Datasets, AnotherPictureSizeIsNamed) {
  for (const char* input : {"vae.toml", "clip.toml"}) {
    succeed(0, input);
    EXPECT_TRUE(mentions(refusal(0, input, {"data.image_size=16", "train.steps=9"}), {"data.image_size"}));
  }
}

TEST_F(Datasets, AChangedKeyOfTheEncodingIsNamed) {
  succeed(0, "source.toml");
  for (const std::string setting : {"data.image_size=16", "data.resize_ratio=0.5", "data.max_captions=1"}) {
    EXPECT_TRUE(mentions(refusal(0, "source.toml", {setting, "train.steps=2"}),
                         {setting.substr(0, setting.find('='))}));
  }
}

TEST_F(Datasets, OfLargeDataOnlyAPartIsReadAndTheRestIsHeldToItsSizesAndTimes) {
  // This file, which takes no room and is too large to be a picture, leaves a checksum to every fourth.
  fs::resize_file(folder_ / "pictures/pl.png", std::int64_t{2} << 30);
  const Words next{"train.steps=5"};
  succeed(0, "vae.toml");
  folder_.write("pictures/pb.png", noise(1) + "longer");
  EXPECT_TRUE(mentions(refusal(0, "vae.toml", next), {"pb.png in pictures has changed"}));
  folder_.write("pictures/pb.png", noise(1));
  EXPECT_TRUE(mentions(refusal(3, "vae.toml", next), {"pb.png in pictures was written anew"}));
  write_pairs("pictures", "p", 0, 11);
  succeed(0, "vae.toml", next);
}

TEST_F(Datasets, ChangedPicturesInShardsAndTablesAreNamed) {
  const std::string pack = "cd '" + folder_.path().string() + "/pictures' && tar cf ../all.tar *";
  ASSERT_EQ(std::system(pack.c_str()), 0);
  std::string table = "image,caption\n";
  for (char letter = 'a'; letter <= 'l'; ++letter)
    table += std::string("pictures/p") + letter + ".png,a thing\n";
  folder_.write("all.csv", table);
  for (const std::string source : {"all.tar", "all.csv"})
    succeed(0, "clip.toml", {"data.source=" + source, "output=" + source + ".run"});
  folder_.write("pictures/pf.png", noise(99));
  ASSERT_EQ(std::system(pack.c_str()), 0);
  for (const std::string source : {"all.tar", "all.csv"}) {
    EXPECT_TRUE(mentions(
        refusal(0, "clip.toml", {"data.source=" + source, "output=" + source + ".run", "train.steps=2"}),
        {"pf.png in " + source}));
  }
}

TEST_F(Datasets, AnyEditedRowOfTokensIsNoticedButSplittingIsNoChange) {
  write_rows(folder_ / "whole.h5", 0, 1000);
  succeed(0, "dalle.toml", {"data.tokens=whole.h5", "train.steps=1"});
  write_rows(folder_ / "part_a.h5", 0, 333);
  write_rows(folder_ / "part_b.h5", 333, 667);
  succeed(3, "dalle.toml", {"data.tokens=part_*.h5", "train.steps=2"});
  // The fingerprint does not look at this row.
  edit_value(folder_ / "part_b.h5", "image_tokens", 2, 98);
  EXPECT_TRUE(mentions(refusal(0, "dalle.toml", {"data.tokens=part_*.h5", "train.steps=3"}),
                       {"b.h5 has other rows"}));
}

TEST_F(Datasets, ALargeTokenFileIsHeldToTheChecksumThatItsWriterRecorded) {
  constexpr std::int64_t kLength = 65536;
  write_rows(folder_ / "large.h5", 0, data::kScanAtStartIds / kLength + 1, kLength);
  const Words settings{"text.max_length=2", "data.validation_samples=0", "train.batch_size=1"};
  succeed(0, "dalle.toml", settings + Words{"data.tokens=large.h5", "train.steps=1"});
  copy("large.h5", "copied.h5");
  succeed(2, "dalle.toml", settings + Words{"data.tokens=copied.h5", "train.steps=2"});
  edit_value(folder_ / "copied.h5", "image_tokens", 2, 98);
  EXPECT_TRUE(mentions(refusal(2, "dalle.toml", settings + Words{"data.tokens=copied.h5", "train.steps=3"}),
                       {"copied.h5 has other rows"}));
}

}  // namespace
}  // namespace dalle::test
