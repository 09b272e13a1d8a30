// tests/compat/check_exported_clip.py holds the same files to the transformers package.

#include "data/text/hugging_face/write_tokenizer.hpp"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "data/text/bpe.hpp"
#include "io/fs/file.hpp"
#include "support/expect_error.hpp"

namespace dalle::data::text {
namespace {

using nlohmann::json;
using test::throws;

std::string fixture(const std::string& name) { return io::read_file(std::string(FIXTURES) + "/" + name); }

std::vector<std::string> captions() {
  std::string long_words(150, 'a');
  for (int letter = 0; letter < 50; ++letter) long_words += letter == 0 ? " x鳥" : "鳥";
  return {"A red bird, on the 2nd branch!!",       "",
          "  two\t\tspaces\u00A0and a\nbreak ",    "It’s “ﬁne” Ｗｉｄｅ &amp;amp; fish &quot;chips&quot;",
          "CAFE\u0301 İstanbul ΟΔΟΣ οδος Straße",  "\x1B[31mred\x1B[0m zero\u200Bwidth\x01 👩\u200D🚀",
          "a <|endoftext|> b [MASK] <UNK> ▁under", long_words};
}

std::unique_ptr<TextTokenizer> tokenizer_named(const std::string& name) {
  if (name != "learnt") return load_tokenizer(fixture(name));
  WordCounts words;
  for (const std::string& caption : captions()) words.add(caption + caption);
  return learn_bpe(words, 500);
}

TextTokenizer::Markers new_markers(const TextTokenizer& tokenizer, std::int32_t gap = 0) {
  const auto next = static_cast<std::int32_t>(tokenizer.vocabulary_size()) + gap;
  return {next, next + 1};
}

class WrittenTokenizer : public testing::TestWithParam<const char*> {};

TEST_P(WrittenTokenizer, GivesTheSameIdsAndKnowsTheMarkers) {
  const auto original = tokenizer_named(GetParam());
  for (const auto markers :
       {original->markers().value_or(new_markers(*original)), new_markers(*original, 7)}) {
    const auto files = transformers_files(*original, markers, 1000);
    const json config = json::parse(files.at("tokenizer_config.json"));
    const auto written = load_tokenizer(files.at(kTokenizerJson));
    for (const std::string& caption : captions()) {
      std::vector<std::int32_t> ids = written->encode(caption);
      if (const std::size_t room = config.at("model_max_length").get<std::size_t>() - 2; ids.size() > room) {
        const auto excess = std::ssize(ids) - static_cast<std::int64_t>(room);
        const auto first = config.contains("truncation_side") ? ids.begin() : ids.end() - excess;
        ids.erase(first, first + excess);
      }
      EXPECT_EQ(ids, original->encode(caption)) << caption;
    }
    const std::string start = config.at("bos_token");
    const std::string end = config.at("eos_token");
    EXPECT_EQ(written->encode(start + end), (std::vector{markers.start, markers.end}));
    const json added = json::parse(files.at(kTokenizerJson)).at("post_processor").at("special_tokens");
    EXPECT_EQ(added.at(start).at("ids"), json::array({markers.start}));
    EXPECT_EQ(added.at(end).at("ids"), json::array({markers.end}));
  }
}

INSTANTIATE_TEST_SUITE_P(Kinds, WrittenTokenizer,
                         testing::Values("learnt", "merges.txt", "yttm.model", "bert.json", "clip.json",
                                         "fallback.json", "metaspace.json", "prefix.json", "roberta.json",
                                         "suffix.json"));

TEST(WriteTokenizer, LeavesAnOrdinaryTokenInItsWord) {
  const auto original = tokenizer_named("learnt");
  const auto files = transformers_files(*original, {'a' + 1, 'b' + 1}, 8);
  EXPECT_EQ(load_tokenizer(files.at(kTokenizerJson))->encode("a red bird"), original->encode("a red bird"));
  const json config = json::parse(files.at("tokenizer_config.json"));
  EXPECT_FALSE(config.contains("eos_token"));
  EXPECT_EQ(config.at("split_special_tokens"), true);
}

TEST(WriteTokenizer, RefusesWhatTransformersCannotBeTold) {
  const auto twice =
      load_tokenizer("dalle_hpc byte-level BPE version 1 merges 4 98 99 99 100 257 100 98 258 end");
  EXPECT_TRUE(throws([&] { twice->hugging_face_files(); }, {"two ids", "abc"}));

  json file = json::parse(fixture("bert.json"));
  file["truncation"] = {{"max_length", 9}, {"direction", "Left"}};
  const auto from_the_left = load_tokenizer(file.dump());
  EXPECT_TRUE(throws([&] { transformers_files(*from_the_left, new_markers(*from_the_left), 8); },
                     {"text.max_length"}));
}

}  // namespace
}  // namespace dalle::data::text
