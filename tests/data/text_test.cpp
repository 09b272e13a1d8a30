#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "base/random.hpp"
#include "base/text_encoding.hpp"
#include "data/text/bpe.hpp"
#include "data/text/bpe_merges.hpp"
#include "data/text/caption.hpp"
#include "support/expect_error.hpp"

namespace dalle::data {
namespace {

using namespace std::string_literals;
using bpe::Ids;
using test::throws;
using Strings = std::vector<std::string>;

template <class Unit>
std::string wide_bytes(const Unit* text, bool big_endian) {
  std::string bytes;
  for (; *text != 0; ++text) {
    for (std::size_t i = 0; i < sizeof(Unit); ++i)
      bytes += static_cast<char>(*text >> 8 * (big_endian ? sizeof(Unit) - 1 - i : i));
  }
  return bytes;
}

std::string random_text(rng::Key key, const Strings& pieces) {
  std::string text;
  for (int left = rng::bits(key, 0) % 40; left > 0; --left)
    text += pieces[rng::bits(key, left) % pieces.size()];
  return text;
}

std::string wild_text(int seed) {
  return random_text(
      rng::mix64(seed),
      {"a",  "b",      "The",    " ",      " ",      "\t",     "\n",     "\0"s,    "7",           "!",
       "É",  "İ",      "ẞ",      "Σ",      "\u0301", "\u0323", "\u0345", "\u00A0", "\u200B",      "\u200D",
       "猫", "\u1112", "\u1161", "\u11AB", "🐱",     "\xFF",   "\xC3",   "\x81",   "\xED\xA0\x80"});
}

WordCounts counts_of(const Strings& captions) {
  WordCounts counts;
  for (const std::string& caption : captions) counts.add(caption);
  return counts;
}

std::unique_ptr<TextTokenizer> wild_tokenizer() {
  WordCounts counts;
  for (int seed = 0; seed < 200; ++seed) counts.add(wild_text(seed));
  return learn_bpe(counts, 500);
}

Strings captions_in(std::string_view bytes, std::string_view encoding = {}) {
  return parse_captions(decode_text(bytes, encoding));
}

TEST(Captions, FilesAsPeopleSaveThemReadAlike) {
  const Strings clean = {"A café “menu”", "5 €"};
  for (const std::string& file :
       {"A café “menu”\n5 €"s, "\uFEFFA café “menu”\r\n5 €\r\n"s, "A café “menu”\r5 €\r\x1A"s,
        "\n \t\n  A  cafe\u0301\t“menu” \n\n\uFEFF5\u00A0€\n\n\0\0"s}) {
    EXPECT_EQ(captions_in(file), clean) << file;
  }
  for (const bool big_endian : {false, true}) {
    EXPECT_EQ(captions_in(wide_bytes(u"\uFEFFA café “menu”\r\n5 €", big_endian)), clean);
    EXPECT_EQ(captions_in(wide_bytes(U"\uFEFFA café “menu”\n5 €", big_endian)), clean);
  }
}

TEST(Captions, AreInTheEncodingThatIsNamedUnlessAMarkSaysOtherwise) {
  EXPECT_EQ(captions_in("A caf\xE9 \x93menu\x94\r\n5 \x80", "windows-1252"),
            (Strings{"A café “menu”", "5 €"}));
  EXPECT_EQ(captions_in("\x90\xD4\x82\xA2\x91\xFA", "shift_jis"), Strings{"赤い凧"});
  EXPECT_EQ(captions_in("\xCB\xCF\xD4", "KOI8-R"), Strings{"кот"});
  EXPECT_EQ(captions_in("\xC3\xA8", "gbk"), Strings{"猫"}) << "though it is valid UTF-8 too";
  EXPECT_EQ(captions_in("\xE3\xE2", "cp1255"), Strings{"דג"}) << "whose last letter iconv holds back";
  EXPECT_EQ(captions_in(wide_bytes(u"кошка", true), "utf-16be"), Strings{"кошка"});
  EXPECT_EQ(captions_in("\uFEFFкот", "koi8-r"), Strings{"кот"});
  EXPECT_EQ(captions_in(wide_bytes(u"\uFEFF猫🐱", false), "koi8-r"), Strings{"猫🐱"});
  EXPECT_EQ(decode_text(std::string(9000, '\x80'), "cp1252").size(), 27000U);
  EXPECT_TRUE(throws([] { decode_text("", "klingon"); }, {"klingon", "iconv -l"}));
}

TEST(Captions, BlankFilesHaveNoneAndOtherBytesAreNeverGuessedAt) {
  for (const char* file : {"", " \r\n\t", "\uFEFF", "\xFF\xFE"}) EXPECT_EQ(captions_in(file), Strings{});
  for (const std::string& file : {"\x89PNG\r\n\x1A\n\0\0\0\rIHDR"s, "a photo of a red\0 bird in a tree"s,
                                  "caf\xE9"s, "cut \xE7\x8C"s, wide_bytes(u"no mark", false)}) {
    EXPECT_TRUE(throws<EncodingError>([&] { captions_in(file); }, {"line 1 is not UTF-8 text"})) << file;
  }
  EXPECT_TRUE(throws([] { captions_in("é\n\n5 \x80"); }, {"line 3 is not UTF-8"}));
  EXPECT_TRUE(throws([] { captions_in(wide_bytes(u"\uFEFF猫\xD800!", true)); }, {"not UTF-16BE"}));
  EXPECT_TRUE(throws([] { captions_in("\x90", "shift_jis"); }, {"not shift_jis"}));
}

TEST(Captions, CleaningGivesOneFormOfAnyText) {
  EXPECT_EQ(clean_caption("  A\tRED\r\n\u3000Bi\x01r\u00ADd\u200B "), "a red bird");
  EXPECT_EQ(clean_caption("CAFE\u0301 ÜBER КОШКА 猫"), "café über кошка 猫");
  EXPECT_EQ(clean_caption("\x1B[1;32mgreen\x1B[0m [2m]\x1B["), "green [2m][");
  EXPECT_EQ(clean_caption("ΟΔΟΣ"), clean_caption("οδος"));
  EXPECT_EQ(clean_caption("می\u200Cرود"), "می\u200Cرود");
  for (int seed = 0; seed < 3000; ++seed) {
    const std::string cleaned = clean_caption(wild_text(seed));
    ASSERT_EQ(to_utf8(cleaned), cleaned) << seed;
    ASSERT_EQ(clean_caption(cleaned), cleaned) << seed;
  }
}

TEST(Captions, APromptCleansLikeTheSameLineInAFile) {
  for (int seed = 0; seed < 1000; ++seed) {
    std::string line = "x" + wild_text(seed);
    std::erase_if(line, [](char byte) { return byte == '\n' || byte == '\0'; });
    ASSERT_EQ(clean_caption(parse_captions(line).at(0)), clean_caption(line)) << seed;
  }
}

TEST(Words, SplitAtSpacesSignsAndDigits) {
  EXPECT_EQ(split_words("A T-shirt, size 42!? Né"),
            (Strings{" a", " t", "-", "shirt", ",", " size", " 4", "2", "!?", " né"}));
  EXPECT_EQ(split_words(std::string(70, 'a')), (Strings{" " + std::string(63, 'a'), std::string(7, 'a')}));
  EXPECT_EQ(split_words(" "), Strings{});
}

TEST(Words, CountsIgnoreHowCaptionsAreSharedOutEvenPastTheirLimit) {
  constexpr int kCaptions = 400;
  std::vector<std::size_t> sizes;
  for (const std::int64_t limit : {1'000'000, 300}) {
    WordCounts whole(limit);
    for (int seed = kCaptions - 1; seed >= 0; --seed) whole.add(wild_text(seed));
    for (const int ranks : {1, 2, 7}) {
      WordCounts merged(limit);
      for (int rank = 0; rank < ranks; ++rank) {
        WordCounts share(limit);
        for (int seed = rank; seed < kCaptions; seed += ranks) share.add(wild_text(seed));
        merged.merge(share.serialize());
      }
      EXPECT_EQ(merged.sorted(), whole.sorted()) << ranks;
    }
    sizes.push_back(whole.sorted().size());
  }
  EXPECT_GT(sizes[0], 300U) << "the limit must come into play";
  EXPECT_GT(sizes[1], 30U);
  EXPECT_LE(sizes[1], 300U);
}

TEST(Words, CutCountsAreRefused) {
  const std::string bytes = counts_of({"a red bird"}).serialize();
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_TRUE(throws<Error>([&] { WordCounts().merge(bytes.substr(0, size)); }, {"damaged"}));
  }
}

// Token files and checkpoints hold this text, so it must keep its meaning.
TEST(Bpe, LearnsUntilNoPairRepeats) {
  const auto tokenizer = learn_bpe(counts_of({"ab ab", "AB", "abc", "xyz"}), 1000);
  EXPECT_EQ(tokenizer->serialize(), "dalle_hpc byte-level BPE\nversion 1\nmerges 2\n33 98\n257 99\nend\n");
  EXPECT_EQ(tokenizer->vocabulary_size(), 259);
  EXPECT_EQ(tokenizer->encode("Abc  a"), (Ids{258, 'c' + 1, 257}));
  EXPECT_EQ(learn_bpe(counts_of({"ab ab"}), 258)->vocabulary_size(), 258);
  EXPECT_EQ(learn_bpe(WordCounts(), 1000)->vocabulary_size(), 257);
  EXPECT_TRUE(throws([] { learn_bpe(WordCounts(), 256); }, {"at least 257", "256"}));
}

/// Counts every pair afresh before each merge.
std::vector<bpe::Pair> plain_merges(const WordCounts& counts) {
  std::vector<std::pair<Ids, std::int64_t>> words;
  for (const auto& [word, times] : counts.sorted()) words.emplace_back(bpe::byte_ids(word), times);
  for (std::vector<bpe::Pair> merges;;) {
    std::map<bpe::Pair, std::int64_t> pairs = {{0, 1}};
    for (const auto& [ids, times] : words) {
      for (std::size_t i = 1; i < ids.size(); ++i) pairs[bpe::pair_of(ids[i - 1], ids[i])] += times;
    }
    const bpe::Pair best = std::max_element(pairs.begin(), pairs.end(), [](const auto& a, const auto& b) {
                             return a.second < b.second;
                           })->first;
    if (best == 0) return merges;
    for (auto& word : words) bpe::merge_pair(word.first, best, kMinBpeVocabulary + merges.size());
    merges.push_back(best);
  }
}

TEST(Bpe, IncrementalCountsEqualRecounting) {
  for (int seed = 0; seed < 20; ++seed) {
    WordCounts counts;
    for (int i = 0; i < 40; ++i)
      counts.add(random_text(rng::derive(seed, i), {"a", "a", "a", "b", "c", " "}));
    const auto tokenizer = learn_bpe(counts, 100'000);
    ASSERT_EQ(tokenizer->serialize(), bpe::make_tokenizer(plain_merges(counts))->serialize()) << seed;
    for (const auto& [word, times] : counts.sorted()) {
      ASSERT_TRUE(times < 2 || tokenizer->encode(word).size() == 1) << word;
    }
  }
}

TEST(Bpe, AnyTextRoundTripsAlsoThroughTheSerialisedForm) {
  const auto tokenizer = wild_tokenizer();
  const auto loaded = load_tokenizer(tokenizer->serialize());
  EXPECT_EQ(loaded->fingerprint(), tokenizer->fingerprint());
  EXPECT_NE(loaded->fingerprint(), learn_bpe(WordCounts(), 500)->fingerprint());
  for (int seed = 0; seed < 2000; ++seed) {
    const std::string text = wild_text(seed);
    const Ids ids = tokenizer->encode(text);
    ASSERT_TRUE(std::all_of(ids.begin(), ids.end(), [](int id) { return id > 0 && id < 500; }));
    ASSERT_EQ(tokenizer->decode(ids), clean_caption(text)) << seed;
    ASSERT_EQ(loaded->encode(text), ids) << seed;
  }
}

TEST(Bpe, HugeWordsAndPilesOfAccentsEncode) {
  const std::string word(300'000, 'a');
  const auto tokenizer = learn_bpe(counts_of({word}), 1000);
  EXPECT_EQ(tokenizer->decode(tokenizer->encode(word)), word);
  std::string pile = "x";
  for (int i = 0; i < 100'000; ++i) pile += "\u0301\u0323";
  EXPECT_LT(tokenizer->encode(pile).size(), 100U);
}

TEST(Bpe, RowsArePaddedOrCut) {
  const auto tokenizer = learn_bpe(counts_of({"ab ab"}), 1000);
  Ids row(3, -1);
  EXPECT_EQ(tokenizer->encode_row("ab", row), 1);
  EXPECT_EQ(row, (Ids{258, 0, 0}));
  EXPECT_EQ(tokenizer->decode(row), "ab");
  EXPECT_EQ(tokenizer->encode_row("ab ab ab ab", row), 4);
  EXPECT_EQ(row, (Ids{258, 258, 258}));
  EXPECT_TRUE(throws([&] { tokenizer->decode(Ids{259}); }, {"id 259", "vocabulary of 259"}));
  EXPECT_TRUE(throws([&] { tokenizer->decode(Ids{-1}); }, {"id -1"}));
}

TEST(Bpe, DamagedTokenizersAreRefused) {
  const auto refused = [](const std::string& text, std::initializer_list<std::string_view> words) {
    return throws([&] { load_tokenizer(text, "birds.h5"); }, words);
  };
  const std::string kind(kBpeKind);
  EXPECT_TRUE(refused("{\"model\": {}}", {"birds.h5", "unknown kind"}));
  EXPECT_TRUE(refused(kind + "\nversion 2\n", {"version 2", "version 1"}));
  EXPECT_TRUE(refused(kind + "\nversion 1\nmerges 1\n5 257\nend\n", {"line 4", "5 and 257"}));
  EXPECT_TRUE(refused(kind + "\nversion 1\nmerges 2\n5 6\n5 6\nend\n", {"line 5"}));
  EXPECT_TRUE(refused(kind + "\nversion 1\nmerges 7\n1 1 257 257 258 258 259 259 260 260 261 261 262 262 end",
                      {"262 and 262"}));
  const std::string text = wild_tokenizer()->serialize();
  for (std::size_t size = 0; size + 1 < text.size(); size += 7)
    ASSERT_TRUE(refused(text.substr(0, size), {"birds.h5"}));
}

}  // namespace
}  // namespace dalle::data
