#include "data/text/bpe.hpp"

#include <charconv>
#include <unordered_map>

#include "base/error.hpp"
#include "data/text/bpe_merges.hpp"
#include "data/text/caption.hpp"
#include "data/text/hugging_face/write_tokenizer.hpp"
#include "data/text/merge_table.hpp"

namespace dalle::data {
namespace bpe {
namespace {

/// Covers `clean_caption` and `split_words` too: a change to either changes the ids of old models' prompts.
constexpr std::int64_t kVersion = 1;

class Tokenizer final : public TextTokenizer {
 public:
  Tokenizer() : tokens_(1) {
    for (int byte = 0; byte < 256; ++byte) tokens_.emplace_back(1, static_cast<char>(byte));
  }

  bool can_merge(std::int64_t left, std::int64_t right) const {
    return is_token(left) && is_token(right) && !merged_ids_.contains(pair_of(left, right)) &&
           tokens_[left].size() + tokens_[right].size() <= kMaxWordBytes;
  }

  void add_merge(Pair pair) {
    merges_.push_back(pair);
    merged_ids_.emplace(pair, tokens_.size());
    tokens_.push_back(tokens_[left_of(pair)] + tokens_[right_of(pair)]);
  }

  Ids encode(std::string_view text) const override {
    Ids ids;
    for (const std::string& word : split_words(text)) {
      Ids pieces = byte_ids(word);
      while (const std::int32_t merged = earliest_merge(pieces)) {
        merge_pair(pieces, merges_[merged - kMinBpeVocabulary], merged);
      }
      ids.insert(ids.end(), pieces.begin(), pieces.end());
    }
    return ids;
  }

  std::string decode(std::span<const std::int32_t> ids) const override {
    std::string bytes;
    for (const std::int32_t id : text::ids_to_decode(ids, vocabulary_size())) bytes += tokens_[id];
    return to_utf8(std::string_view(bytes).substr(bytes.starts_with(' ') ? 1 : 0));
  }

  std::int64_t vocabulary_size() const override { return tokens_.size(); }

  std::string serialize() const override {
    std::string text = std::string(kBpeKind) + "\nversion " + std::to_string(kVersion) + "\nmerges " +
                       std::to_string(merges_.size());
    for (const Pair pair : merges_)
      text += '\n' + std::to_string(left_of(pair)) + ' ' + std::to_string(right_of(pair));
    return text + "\nend\n";
  }

  std::map<std::string, std::string> hugging_face_files() const override {
    return {{text::kTokenizerJson, text::learnt_bpe_json(tokens_, merges_)}};
  }

 private:
  bool is_token(std::int64_t id) const { return id > 0 && id < vocabulary_size(); }

  /// The lowest id that two neighbours merge into, or 0.
  std::int32_t earliest_merge(const Ids& ids) const {
    std::int32_t earliest = 0;
    for (std::size_t i = 1; i < ids.size(); ++i) {
      const auto found = merged_ids_.find(pair_of(ids[i - 1], ids[i]));
      if (found != merged_ids_.end() && (earliest == 0 || found->second < earliest)) earliest = found->second;
    }
    return earliest;
  }

  std::vector<std::string> tokens_;
  std::vector<Pair> merges_;
  std::unordered_map<Pair, std::int32_t> merged_ids_;
};

/// Reads the serialised form, in which any white space separates.
class Reader {
 public:
  Reader(std::string_view text, std::string_view origin) : rest_(text), origin_(origin) {}

  void expect(std::string_view word) {
    skip_space();
    if (!rest_.starts_with(word)) fail("expected \"" + std::string(word) + "\"");
    rest_.remove_prefix(word.size());
  }

  std::int64_t number() {
    skip_space();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) fail("expected a number");
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  [[noreturn]] void fail(const std::string& reason) const {
    throw InputError(std::string(origin_) + ": cannot read line " + std::to_string(line_) +
                     " of the BPE: " + reason);
  }

 private:
  void skip_space() {
    for (; !rest_.empty() && rest_.front() > '\0' && rest_.front() <= ' '; rest_.remove_prefix(1)) {
      if (rest_.front() == '\n') ++line_;
    }
  }

  std::string_view rest_;
  std::string_view origin_;
  std::int64_t line_ = 1;
};

}  // namespace

Ids byte_ids(std::string_view word) {
  Ids ids;
  ids.reserve(word.size());
  for (const char byte : word) ids.push_back(static_cast<std::uint8_t>(byte) + 1);
  return ids;
}

void merge_pair(Ids& ids, Pair pair, std::int32_t merged) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const bool found = i + 1 < ids.size() && pair_of(ids[i], ids[i + 1]) == pair;
    ids[kept++] = found ? merged : ids[i];
    if (found) ++i;
  }
  ids.resize(kept);
}

std::unique_ptr<TextTokenizer> make_tokenizer(const std::vector<Pair>& merges) {
  auto tokenizer = std::make_unique<Tokenizer>();
  for (const Pair pair : merges) tokenizer->add_merge(pair);
  return tokenizer;
}

}  // namespace bpe

std::unique_ptr<TextTokenizer> load_bpe(std::string_view serialized, std::string_view origin) {
  bpe::Reader reader(serialized, origin);
  reader.expect(kBpeKind);
  reader.expect("version");
  if (const std::int64_t version = reader.number(); version != bpe::kVersion) {
    reader.fail("it has version " + std::to_string(version) + ", and this program reads version " +
                std::to_string(bpe::kVersion));
  }
  reader.expect("merges");
  auto tokenizer = std::make_unique<bpe::Tokenizer>();
  for (std::int64_t merges = reader.number(); merges > 0; --merges) {
    const std::int64_t left = reader.number();
    const std::int64_t right = reader.number();
    if (!tokenizer->can_merge(left, right)) {
      reader.fail("ids " + std::to_string(left) + " and " + std::to_string(right) + " cannot merge");
    }
    tokenizer->add_merge(bpe::pair_of(left, right));
  }
  reader.expect("end");
  return tokenizer;
}

}  // namespace dalle::data
