#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdlib>

#include "data/picture_source.hpp"
#include "io/image/picture_file.hpp"
#include "support/expect_error.hpp"
#include "support/scratch_folder.hpp"

namespace dalle::data {
namespace {

using namespace std::string_literals;
using test::mentions;

/// Seven plain pictures whose values rise from 10 to 70. zlib reads uncompressed files too.
class FashionMnist : public testing::Test {
 protected:
  FashionMnist() {
    std::string pictures = "\0\0\x08\x03\0\0\0\x07\0\0\0\x1C\0\0\0\x1C"s;
    for (int i = 1; i <= 7; ++i) pictures.append(28 * 28, static_cast<char>(10 * i));
    for (const std::string split : {"train", "t10k"}) {
      folder.write(split + "-images-idx3-ubyte.gz", pictures);
      folder.write(split + "-labels-idx1-ubyte.gz", "\0\0\x08\x01\0\0\0\x07"s + "\0\6\6\0\x09\x08\x09"s);
    }
  }

  int run(const std::string& command) const {
    const int status =
        std::system(("cd '" + folder.path().string() + "' && '" TOOLS "'/" + command + " >log 2>&1").c_str());
    return WEXITSTATUS(status);
  }

  std::string log() const { return test::file_bytes(folder / "log"); }

  test::ScratchFolder folder;
};

TEST_F(FashionMnist, WritesPaddedPicturesAndRepairsThemOnARerun) {
  ASSERT_EQ(run("fashion_mnist_folder . out"), 0) << log();
  folder.write("out/train/00004.png", "cut");
  ASSERT_EQ(run("fashion_mnist_folder . out 5"), 0) << log();
  EXPECT_EQ(open_picture_source({folder / "out/test", Captions::kRequired})->size(), 7);
  const auto train = open_picture_source({folder / "out/train", Captions::kRequired});
  ASSERT_EQ(train->size(), 5);
  EXPECT_EQ(train->captions(4).at(0), "ankle boot");
  EXPECT_EQ(train->captions(4).at(1), "an ankle boot");
  const io::Picture picture = io::decode_picture(train->picture_bytes(4));
  ASSERT_EQ(picture.pixels.size(), 32U * 32);
  for (int i = 0; i < 32; ++i) EXPECT_EQ(*picture.at(i, i), i >= 2 && i < 30 ? 50 : 0);

  EXPECT_EQ(run("fashion_mnist_folder absent elsewhere"), 2);
  EXPECT_TRUE(mentions(log(), {"absent/train-images"}));
  EXPECT_FALSE(std::filesystem::exists(folder / "elsewhere"));
}

TEST_F(FashionMnist, ScoresByMajorityAndGivesTiesToTheNearest) {
  io::write_png(folder / "tie.png", io::Picture::filled(32, 32, 3, 11));
  io::write_png(folder / "outvoted.png", io::Picture::filled(32, 32, 1, 60));
  folder.write("images.jsonl", R"({"file": "tie.png", "prompt": "A T-shirt"}
{"file": "outvoted.png", "prompt": "bag"}
{"file": "outvoted.png", "prompt": "an ankle boot"})");
  ASSERT_EQ(run("fashion_mnist_score . ."), 0) << log();
  EXPECT_TRUE(mentions(log(), {"t-shirt     100.0%", "bag           0.0%", "66.7%  2 of 3"}));

  folder.write("images.jsonl", R"({"file": "tie.png", "prompt": "a hat"})");
  EXPECT_EQ(run("fashion_mnist_score . ."), 2);
  EXPECT_TRUE(mentions(log(), {"line 1", "a hat"}));
}

}  // namespace
}  // namespace dalle::data
