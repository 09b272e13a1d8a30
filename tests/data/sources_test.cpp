#include <gtest/gtest.h>

#include <map>

#include "data/path_pattern.hpp"
#include "data/picture_source.hpp"
#include "data/sources/delimited.hpp"
#include "data/sources/records.hpp"
#include "io/picture_file.hpp"
#include "support/expect_error.hpp"
#include "support/scratch_folder.hpp"
#include "tar_files.hpp"

namespace dalle::data {
namespace {

namespace fs = std::filesystem;
using test::mentions;
using test::tar_file;
using test::throws;
using Strings = std::vector<std::string>;

std::string utf16(std::u16string_view text, bool big_endian = false) {
  std::string bytes;
  for (const char16_t unit : text) {
    for (const int shift : {big_endian ? 8 : 0, big_endian ? 0 : 8})
      bytes += static_cast<char>(unit >> shift);
  }
  return bytes;
}

/// A "picture" here is a word, since sources only fetch bytes.
class Sources : public testing::Test {
 protected:
  Sources() {
    folder.write("a.v2.png", "A");
    folder.write("sub/é.JPG", "B");
  }

  /// "key=bytes|caption|caption" or "key!flaw" for each sample.
  Strings read(const std::string& name, SourceOptions options = {.captions = Captions::kRequired}) const {
    options.path = folder / name;
    options.threads = 2;
    const auto source = open_picture_source(options);
    Strings all;
    for (std::int64_t i = 0; i < source->size(); ++i) {
      const std::string flaw = source->flaw(i);
      all.push_back(source->key(i) + (flaw.empty() ? '=' + source->picture_bytes(i) : '!' + flaw));
      for (const std::string& caption : source->captions(i)) all.back() += '|' + caption;
    }
    return all;
  }

  Strings table(const std::string& bytes, const std::string& name = "t.csv",
                const SourceOptions& options = {.captions = Captions::kRequired}) const {
    folder.write(name, bytes);
    return read(name, options);
  }

  testing::AssertionResult refused(const std::string& name, const std::string& bytes,
                                   std::initializer_list<std::string_view> words) const {
    return throws([&] { table(bytes, name); }, words);
  }

  const Strings expected{"a.v2.png=A|Tea, hot|two", "sub/é.JPG=B|a “café”"};
  const std::string shard =
      tar_file({{"a.png", std::string(700, 'A')}, {"a.txt", "one"}, {std::string(120, 'b') + ".png", "B"}});
  test::ScratchFolder folder;
};

TEST_F(Sources, TheSamePairsReadAlikeInEveryForm) {
  folder.write("a.v2.txt", "Tea, hot\ntwo\n");
  folder.write("sub/é.txt", "a “café”");
  EXPECT_EQ(read(""), expected);

  folder.write(
      "shards/09.tar",
      tar_file(
          {{"./sub/é.txt", "a “café”"}, {"sub/._é.JPG", "x"}, {"sub/é.json", "{}"}, {"sub/é.JPG", "B"}}));
  folder.write("shards/10.tar",
               tar_file({{"a.v2.png", "A"}, {"a.txt", "no"}, {"a.v2.TXT", "Tea, hot\r\ntwo"}}, false));
  folder.write("shards/10.parquet", "");
  for (const char* name : {"shards", "shards/*.tar", "shards/{09..10}.tar", "shards/{10,09}.tar"})
    EXPECT_EQ(read(name), expected) << name;

  EXPECT_EQ(table("{\"file_name\": \"sub/\\u00e9.JPG\", \"text\": \"a “café”\"}\r\n\n{\"text\": [\"Tea, "
                  "hot\", \"two\"], \"file_name\": \"a.v2.png\"}",
                  "t.jsonl"),
            expected);
  EXPECT_EQ(
      table(
          R"([{"image": "a.v2.png", "caption": "Tea, hot\ntwo"}, {"image": "sub/é.JPG", "caption": "a “café”"}])",
          "list.json"),
      expected);
}

TEST_F(Sources, FingerprintsNeverChangeBecauseCheckpointsRecordThem) {
  const auto fingerprint = [&](const fs::path& path) { return open_picture_source({path})->fingerprint(); };
  EXPECT_EQ(fingerprint(folder.path()), "40b81528df10f4a3");
  EXPECT_EQ(fingerprint(folder.write("0.tar", tar_file({{"a.png", "A"}, {"a.txt", "one"}}, false))),
            "0d06fb4906449179");
  folder.write("t.csv", "path,text\na.v2.png,one\na.v2.png,two\n");
  EXPECT_EQ(open_picture_source({folder / "t.csv", Captions::kRequired})->fingerprint(), "4f32558f003a0fa1");
}

TEST_F(Sources, CocoIsJoinedByIdAndFindsItsPictures) {
  folder.write("val2017/x.jpg", "X");
  folder.write("val2017/y.jpg", "Y");
  EXPECT_EQ(
      table(
          "\uFEFF"
          R"({"info": {"year": 2017}, "annotations": [{"image_id": 1, "id": 9, "caption": "B.\n"}, {"image_id": 4, "caption": "lost"},
                  {"image_id": 1, "id": 2, "caption": "A"}], "images": [{"id": 10, "file_name": "x.jpg"}, {"id": 1, "file_name": "y.jpg"}]})",
          "annotations/captions_val2017.json"),
      (Strings{"image id 4!bad row: image id 4 has a caption, but is not among the images", "x.jpg=X",
               "y.jpg=Y|B.|A"}));
  EXPECT_TRUE(refused("cut.json", "{\n\"images\": [{\"id\": 1", {"cut.json is not valid JSON", "line 2"}));
  EXPECT_TRUE(refused("deep.json", std::string(100000, '['), {"nested deeper"}));
}

TEST_F(Sources, TablesAsPeopleSaveThemReadLikeCleanOnes) {
  const std::string clean = "image,caption\nsub/é.JPG,a “café”\na.v2.png,\"Tea, hot\"\na.v2.png,two\n";
  const std::u16string wide =
      u"image\tcaption\r\nsub/é.JPG\ta “café”\r\na.v2.png\tTea, hot\r\na.v2.png\ttwo\r\n";
  for (const std::string& bytes :
       Strings{clean, "\uFEFF" + clean, utf16(u"\uFEFF" + wide), utf16(wide, true),
               "image;caption\rsub\\\xE9.JPG;a \223caf\xE9\x94\r;\r\ra.v2.png;Tea, hot\r./a.v2.png;two\x1A",
               "My pictures, by title\nImage\n,\n" + clean + "\n,,\n# the end\nimage,caption\n",
               // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): one table, on two lines.
               "sep=|\nCaption | File Name\na “café” | sub/e\u0301.JPG/../é.JPG\n \"Tea, hot\ntwo\" | "
               "a.v2.png |\n",
               "sub/é.JPG\ta “café”\na.v2.png\tTea, hot\na.v2.png\ttwo",
               "Nr;Datei;Beschreibung\n1;sub/é.JPG;a “café”\n2;a.v2.png;Tea, hot\n3;" +
                   (folder / "a.v2.png").string() + ";two\n"}) {
    EXPECT_EQ(table(bytes), expected) << bytes;
  }
  EXPECT_EQ(table("path,text\nsub/e\u0301.JPG,x"), Strings{"sub/e\u0301.JPG=B|x"});
  folder.write("no break", "N");
  EXPECT_EQ(table("```csv\ntext,path\n#tag,no\u00A0break\n```"), Strings{"no\u00A0break=N|#tag"});
  EXPECT_EQ(table("# Birds\n{\"path\": \"a.v2.png\", \"text\": \"x\"},\n", "t.jsonl"),
            Strings{"a.v2.png=A|x"});
  EXPECT_EQ(table("sub/é.JPG\na.v2.png\n", "list.txt", {}), (Strings{"a.v2.png=A", "sub/é.JPG=B"}));
}

TEST_F(Sources, ABackslashIsASlashUnlessAFileHasItInItsName) {
  folder.write("sub/deep/c.png", "C");
  folder.write("sub/d\\e.png", "D");
  EXPECT_EQ(table("path,text\nsub/deep\\c.png,x\nsub/d\\e.png,y\n"),
            (Strings{"sub/d\\e.png=D|y", "sub/deep/c.png=C|x"}));
}

TEST_F(Sources, TheProgramsOwnPicturesAreNoSamples) {
  for (const char* name : {"t.sheet.png", "t.skipped.tsv", "run/input.toml", "run/metrics.jsonl",
                           "run/samples/step_00000001.png", "music.sheet.png", "samples/c.png"})
    folder.write(name, "C");
  EXPECT_EQ(read("", {}), (Strings{"a.v2.png=A", "music.sheet.png=C", "samples/c.png=C", "sub/é.JPG=B"}));
}

TEST_F(Sources, StrayQuotationMarksSwallowNoRows) {
  EXPECT_EQ(table("path\ttext\na.v2.png\t\"Hi\" she said\na.v2.png\t\"open\nsub/é.JPG\ta nail of 5\"\n"),
            (Strings{"a.v2.png=A|\"Hi\" she said|\"open", "sub/é.JPG=B|a nail of 5\""}));
}

TEST_F(Sources, BadRowsAreNamedAndTheRestKept) {
  const Strings rows = table("path,text\na.v2.png,Tea, hot\n,alone\nsub/é.JPG,fine\n");
  EXPECT_TRUE(mentions(rows.at(0), {"a.v2.png!bad row: line 2 has 3 cells for 2 columns"}));
  EXPECT_EQ(rows.at(1), "line 3!bad row: line 3 names no picture");
  EXPECT_EQ(rows.at(2), "sub/é.JPG=B|fine");
  EXPECT_EQ(table("{\"path\": \"a.v2.png\", \"text\": \"x\"}\n{\"pa", "t.jsonl"),
            (Strings{"a.v2.png=A|x", "line 2!bad row: line 2 is not a JSON object"}));
}

TEST_F(Sources, UnclearTablesNameTheKeyThatSettlesThem) {
  const std::string two = "path,en,fr\na.v2.png,tea,thé\n";
  EXPECT_TRUE(refused("t.csv", two, {R"(2 "en", 3 "fr")", "data.caption_column"}));
  for (const char* column : {"FR", "3"}) {
    EXPECT_EQ(table(two, "t.csv", {.captions = Captions::kRequired, .caption_column = column}),
              Strings{"a.v2.png=A|thé"});
  }
  EXPECT_TRUE(refused("t.csv", "left,right,text\na.png,b.png,x\n", {"data.image_column"}));
  EXPECT_TRUE(refused("t.csv", "x,y;a.v2.png\n", {"data.delimiter"}));
  EXPECT_EQ(table("x,y;a.v2.png\n", "t.csv", {.captions = Captions::kRequired, .delimiter = ';'}),
            Strings{"a.v2.png=A|x,y"});
  EXPECT_TRUE(refused("t.csv", "path,text\né.JPG,x\n", {"é.JPG", "data.image_root"}));
  EXPECT_EQ(read("t.csv", {.image_root = folder / "sub"}), Strings{"é.JPG=B"});
  EXPECT_TRUE(refused("t.csv", "url,text\nhttps://example.org/a.jpg,x\n", {"never downloads"}));
  EXPECT_TRUE(refused("t.csv", "path,text\n", {"lists no pictures"}));
  EXPECT_TRUE(refused("t.csv", "PK\3\4", {"save it as CSV"}));
  EXPECT_TRUE(refused("t.csv", std::string(TextStream::kMaxLineBytes + 1, 'x'), {"line 1 is longer"}));
}

TEST_F(Sources, ShardMembersPairWithinTheirShardOrAreNamed) {
  folder.write("s/0.tar", tar_file({{"a.png", "A"},
                                    {"b.png", "B"},
                                    {"b.png", "C"},
                                    {"c.png", "", "a.png"},
                                    {"c.json", R"({"caption": "sea"})"},
                                    {"d.png", "", "gone"}}));
  folder.write("s/1.tar", tar_file({{"a.txt", "not A's"}}));
  EXPECT_EQ(read("s"),
            (Strings{"a.png=A", "b.png!bad member: in 0.tar, b.png occurs more than once", "c.png=A|sea",
                     "d.png!bad member: in 0.tar, d.png is a link to gone, which the shard does not hold"}));

  for (const std::string name : {"0", "1"})
    folder.write("same/" + name + ".tar",
                 tar_file({{"x.rgb.png", name}, {"x.depth.png", "D"}, {"x.en", "word " + name}}));
  EXPECT_TRUE(throws([&] { read("same"); }, {"no picture with a caption", "2 .en", "data.wds"}));
  EXPECT_EQ(read("same", {.picture_member = "rgb.png", .caption_member = "en"}),
            (Strings{"0.tar/x.rgb.png=0|word 0", "1.tar/x.rgb.png=1|word 1"}));
  EXPECT_TRUE(throws([&] { read("same", {.picture_member = "jpg", .caption_member = "en"}); },
                     {"no jpg pictures", "4 .png"}));
}

TEST_F(Sources, ShardsThatCannotBeReadAreRefusedAtTheStart) {
  folder.write("0.tar", shard);
  EXPECT_TRUE(throws([&] { read("{0..1}.tar"); }, {"1.tar is missing"}));
  EXPECT_TRUE(refused("z.tar.gz", "\x1F\x8B....", {"z.tar.gz is compressed with gzip"}));
  EXPECT_TRUE(refused("joined.tar", shard + shard, {"goes on after its end mark"}));
  EXPECT_TRUE(throws([] { open_picture_source({"gs://bucket/{0..9}.tar"}); }, {"never downloads"}));
  for (std::size_t size = 0; size < shard.find_last_not_of('\0') + 1024; size += 128) {
    ASSERT_TRUE(refused("cut.tar", shard.substr(0, size), {"cut.tar"})) << size;
  }
}

TEST_F(Sources, APictureWithOtherBytesCountsAsReplacedInEveryForm) {
  const std::string black = io::encode_png(io::Picture::filled(2, 2, 1));
  int hours = 0;
  const auto write_all = [&](const std::string& bytes) {
    // Two writes within one tick of the clock would get the same time.
    const auto time = fs::file_time_type::clock::now() - std::chrono::hours(++hours);
    fs::last_write_time(folder.write("one/a.png", bytes), time);
    fs::last_write_time(folder.write("one.tar", tar_file({{"a.png", bytes}})), time);
  };
  folder.write("one.csv", "path\none/a.png\n");
  for (const char* name : {"one", "one.tar", "one.csv"}) {
    const auto open = [&] { return open_picture_source({folder / name}); };
    write_all(black);
    const PictureMark mark =
        load_sample(*open(), 0, {.shape = io::PictureShape{2}, .captions = Captions::kIgnored, .marks = true})
            .mark;
    EXPECT_EQ(open()->stamp(0), mark.stamp) << name;
    write_all(black);
    EXPECT_FALSE(was_replaced(*open(), 0, mark)) << name;
    write_all(std::string(black.size(), 'x'));
    EXPECT_TRUE(was_replaced(*open(), 0, mark)) << name;
  }
}

TEST_F(Sources, ManyShardsNeedFewDescriptors) {
  for (int number = 0; number < 100; ++number) folder.write("s/" + std::to_string(number) + ".tar", shard);
  const auto descriptors = [] { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); };
  const auto before = descriptors();
  const auto source = open_picture_source({folder / "s"});
  ASSERT_EQ(source->size(), 200);
  for (std::int64_t i = 0; i < 200; ++i) ASSERT_EQ(source->picture_bytes(i).size(), i % 2 == 0 ? 700U : 1U);
  EXPECT_LE(descriptors(), before + 32);
}

TEST_F(Sources, DamageGivesSamplesOrAReason) {
  const std::map<std::string, std::string> files{
      {"d.tar", shard.substr(0, 5632)},
      {"d.csv", "Title\npath,text\na.v2.png,\"x, \"\"y\"\"\nz\"\nsub/é.JPG,w\n"},
      {"d.jsonl", "{\"path\": \"a.v2.png\", \"text\": [\"x\"]}\n{\"path\": \"a.v2.png\", \"text\": 1}\n"},
      {"d.json",
       R"({"images": [{"id": 1, "file_name": "a.v2.png"}], "annotations": [{"image_id": 1, "caption": "x"}]})"}};
  for (const auto& [name, bytes] : files) {
    int kept = 0;
    for (std::uint32_t trial = 0; trial < 200; ++trial) {
      std::string damaged = bytes;
      damaged[rng::bits(1, trial) % bytes.size()] =
          std::string_view("\"\n,{]1x\xFF\0", 9)[rng::bits(2, trial) % 9];
      try {
        kept += table(damaged, name).empty() ? 0 : 1;
      } catch (const InputError& error) {
        EXPECT_TRUE(mentions(error.what(), {folder.path().string()}));
      }
    }
    EXPECT_TRUE(kept > 0 && kept < 200) << name << " " << kept;
  }
}

TEST_F(Sources, AnyQuotedCellsReadBack) {
  const Strings pieces{"\"", ",", "\n", " ", "x", "猫", ";"};
  std::vector<Cells> rows(300, Cells{"r", "", ""});
  std::string bytes;
  std::uint32_t draw = 0;
  for (Cells& row : rows) {
    bytes += "r";
    for (std::size_t column = 1; column < row.size(); ++column) {
      bytes += ",\"";
      for (std::uint32_t left = rng::bits(1, draw++) % 6; left > 0; --left) {
        const std::string& piece = pieces[rng::bits(1, draw++) % pieces.size()];
        row[column] += piece;
        bytes += piece == "\"" ? "\"\"" : piece;
      }
      bytes += '"';
    }
    bytes += "\r\n";
  }
  DelimitedReader reader(folder.write("t.csv", bytes), ',');
  for (const Cells& row : rows) ASSERT_EQ(reader.next().value().cells, row);
  EXPECT_FALSE(reader.next());
}

TEST_F(Sources, TextIsWholeWhereverItsPiecesEnd) {
  for (const std::string& bytes : {std::string("\uFEFFaé猫🐦🐦b\r\n🐦\r"), utf16(u"\uFEFFaé猫🐦🐦b\r\n🐦\r"),
                                   utf16(u"\uFEFFaé猫🐦🐦b\r\n🐦\r", true)}) {
    for (int piece = 8; piece < 30; piece += 2) {
      TextStream stream(folder.write("t.txt", bytes), piece);
      ASSERT_EQ(stream.line(), "aé猫🐦🐦b");
      ASSERT_EQ(stream.line(), "🐦");
      ASSERT_FALSE(stream.line());
    }
  }
}

TEST(Records, AListTooLongForMemoryIsSortedStablyAndShared) {
  std::multimap<std::string, std::string> expected;
  RecordSorter sorter(200'000);
  for (std::uint32_t number = 0; number < 600; ++number) {
    std::string value(rng::bits(1, number) % 12000, '\0');
    for (std::uint32_t at = 0; at < value.size(); ++at)
      value[at] = static_cast<char>(rng::bits(rng::mix64(number), at));
    const auto added = expected.emplace(std::to_string(rng::bits(2, number) % 200), value);
    sorter.add({added->first, added->second});
  }
  RecordIndex index;
  sorter.visit_in_order([&](Record record) { index.add(record); });
  index.finish();
  std::deque<std::string> sent;
  index.share(true, [&](std::string bytes) { return sent.emplace_back(std::move(bytes)); });
  ASSERT_GT(sent.size(), 3U);
  RecordIndex copy;
  copy.share(false, [&, next = 0](const std::string&) mutable { return sent.at(next++); });
  ASSERT_EQ(copy.size(), 600);
  std::int64_t number = 0;
  for (const auto& [key, value] : expected) {
    const RecordIndex::Entry entry = copy.at(number++);
    ASSERT_TRUE(entry.key == key && entry.value == value) << number;
  }
}

TEST(PathPatterns, BracesExpandAsInAShell) {
  EXPECT_EQ(expand_pattern("{a,b}{x}{9..10}", "file"),
            (std::vector<fs::path>{"a{x}9", "a{x}10", "b{x}9", "b{x}10"}));
  EXPECT_EQ(expand_pattern("}{099..100}{", "file"), (std::vector<fs::path>{"}099{", "}100{"}));
  EXPECT_TRUE(throws([] { expand_pattern("{0..9999}{0..9999}", "file"); }, {"more than 1000000"}));
}

}  // namespace
}  // namespace dalle::data
