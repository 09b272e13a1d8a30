#include <algorithm>
#include <sstream>

#include "../data/tar_files.hpp"
#include "io/image/picture_file.hpp"
#include "io/tokens/token_file.hpp"
#include "program.hpp"

namespace dalle::test {
namespace {

namespace fs = std::filesystem;

class Sources : public Program {
 protected:
  /// The folder's pairs again, backwards, in five uneven shards and in a table.
  Sources() {
    write_pictures(23);
    std::vector<fs::path> pictures;
    for (const auto& entry : fs::recursive_directory_iterator(folder_ / "pictures")) {
      if (entry.path().extension() == ".png")
        pictures.push_back(entry.path().lexically_relative(folder_ / "pictures"));
    }
    std::sort(pictures.rbegin(), pictures.rend());
    std::vector<Member> shards[5];
    std::string table = "caption;file\r\n";
    for (std::size_t number = 0; number < pictures.size(); ++number) {
      const fs::path caption = fs::path(pictures[number]).replace_extension(".txt");
      for (const fs::path& name : {caption, pictures[number]})
        shards[number / 5].push_back({name, file_bytes(folder_ / "pictures" / name)});
      std::istringstream lines(file_bytes(folder_ / "pictures" / caption));
      for (std::string line; std::getline(lines, line);)
        table += '"' + line + "\";" + pictures[number].string() + "\r\n";
    }
    for (int number = 0; number < 5; ++number)
      folder_.write("shards/0" + std::to_string(number) + ".tar", tar_file(shards[number]));
    folder_.write("pictures/table.csv", table);
  }

  std::vector<std::int32_t> ids(const std::string& name) const {
    const io::TokenFile file(folder_ / name);
    std::vector<std::int32_t> all(file.samples() * file.format().image_length());
    std::vector<std::int32_t> texts(file.captions() * file.format().text_length);
    file.read_images(0, all);
    file.read_texts(0, texts);
    all.insert(all.end(), texts.begin(), texts.end());
    return all;
  }
};

TEST_F(Sources, FolderShardsAndTableTrainAndEncodeAlikeOnAnyRanks) {
  const std::string shards = "data.source=shards/{00..04}.tar";
  const Words training{"train.steps=3", "data.resize_ratio=0.5"};
  succeed(0, "vae.toml", training);
  succeed(3, "vae.toml", training + Words{shards, "output=from_shards"});
  expect_same_losses("from_shards", "vae", 1e-4);

  succeed(0, "encode.toml", {"data.crops=2", "output=folder.h5"});
  succeed(3, "encode.toml", {"data.crops=2", "output=shards.h5", shards});
  succeed(2, "encode.toml", {"data.crops=2", "output=table.h5", "data.source=pictures/table.csv"});
  EXPECT_EQ(io::TokenFile(folder_ / "folder.h5").samples(), 46);
  EXPECT_EQ(ids("shards.h5"), ids("folder.h5"));
  EXPECT_EQ(ids("table.h5"), ids("folder.h5"));

  const Outcome shown = run(0, {"inspect", "table.h5", "--rows", "44:99", "--sheet", "out/rows.png"});
  const io::TokenFile file(folder_ / "table.h5");
  EXPECT_TRUE(
      mentions(shown.output, {"45 " + file.key(45) + ": " + file.caption_text(file.captions_of(45).first)}));
  EXPECT_GT(io::read_picture(folder_ / "out/rows.png").height, 16);
  EXPECT_TRUE(mentions(run(0, {"inspect", "table.h5", "--rows", "46"}).output, {"rows 0 to 45"}));
  EXPECT_TRUE(mentions(
      run(0, {"inspect", "table.h5", "--rows", "1", "--vae", "from_shards", "--sheet", "table.h5"}).output,
      {"must end in .png"}));
}

TEST_F(Sources, AShardCutShortOnOneRankStopsAllBeforeAnythingIsWritten) {
  fs::resize_file(folder_ / "shards/04.tar", 2048);
  const std::string before = listing();
  const Outcome outcome = attempt(3, "vae.toml", {"data.source=shards"});
  EXPECT_EQ(outcome.code, 2);
  EXPECT_EQ(occurrences(outcome.output, "04.tar is cut short"), 1) << outcome.output;
  EXPECT_EQ(listing(), before);
}

}  // namespace
}  // namespace dalle::test
