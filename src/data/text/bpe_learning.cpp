#include <queue>
#include <string>
#include <unordered_map>
#include <utility>

#include "base/error.hpp"
#include "data/text/bpe.hpp"
#include "data/text/bpe_merges.hpp"

namespace dalle::data {
namespace bpe {
namespace {

/// Keeps the count of every pair, and after a merge visits only the words that held it.
class Learner {
 public:
  explicit Learner(const WordCounts& counts) {
    for (const auto& [word, times] : counts.sorted()) {
      words_.push_back({byte_ids(word), times});
      add_pairs(words_.size() - 1, 0);
    }
    queue_new_pairs();
  }

  /// The most frequent pair, the lowest among equals; 0 when none occurs twice.
  Pair take_best() {
    while (!queue_.empty()) {
      const Candidate top = queue_.top();
      queue_.pop();
      // Counts of queued pairs only fall, so the first entry that is up to date is the best.
      if (pairs_[top.pair].count == top.count) return top.pair;
      enqueue(top.pair);
    }
    return 0;
  }

  void merge(Pair pair, std::int32_t merged) {
    for (const std::size_t index : std::exchange(pairs_[pair].words, {})) {
      Word& word = words_[index];
      for (std::size_t i = 1; i < word.ids.size(); ++i)
        pairs_[pair_of(word.ids[i - 1], word.ids[i])].count -= word.times;
      merge_pair(word.ids, pair, merged);
      add_pairs(index, merged);
    }
    queue_new_pairs();
  }

 private:
  struct Word {
    Ids ids;
    std::int64_t times;
  };

  struct Occurrences {
    std::int64_t count = 0;
    std::vector<std::size_t> words;  ///< Some may have lost the pair since.
  };

  struct Candidate {
    std::int64_t count;
    Pair pair;
    bool operator<(const Candidate& other) const {
      return count != other.count ? count < other.count : pair > other.pair;
    }
  };

  /// Only pairs with an id of at least `newest` can be new to the word.
  void add_pairs(std::size_t index, std::int32_t newest) {
    const Word& word = words_[index];
    for (std::size_t i = 1; i < word.ids.size(); ++i) {
      const Pair pair = pair_of(word.ids[i - 1], word.ids[i]);
      Occurrences& occurrences = pairs_[pair];
      occurrences.count += word.times;
      if (word.ids[i - 1] < newest && word.ids[i] < newest) continue;
      if (occurrences.words.empty()) new_pairs_.push_back(pair);
      if (occurrences.words.empty() || occurrences.words.back() != index) occurrences.words.push_back(index);
    }
  }

  void enqueue(Pair pair) {
    const std::int64_t count = pairs_[pair].count;
    if (count >= 2) queue_.push({count, pair});
  }

  void queue_new_pairs() {
    for (const Pair pair : new_pairs_) enqueue(pair);
    new_pairs_.clear();
  }

  std::vector<Word> words_;
  std::unordered_map<Pair, Occurrences> pairs_;
  std::vector<Pair> new_pairs_;
  std::priority_queue<Candidate> queue_;
};

}  // namespace
}  // namespace bpe

std::unique_ptr<TextTokenizer> learn_bpe(const WordCounts& words, std::int64_t max_vocabulary) {
  if (max_vocabulary < kMinBpeVocabulary) {
    throw InputError("a byte-level BPE needs a vocabulary of at least " + std::to_string(kMinBpeVocabulary) +
                     " ids, not " + std::to_string(max_vocabulary));
  }
  bpe::Learner learner(words);
  std::vector<bpe::Pair> merges;
  for (std::int64_t id = kMinBpeVocabulary; id < max_vocabulary; ++id) {
    const bpe::Pair pair = learner.take_best();
    if (pair == 0) break;
    learner.merge(pair, id);
    merges.push_back(pair);
  }
  return bpe::make_tokenizer(merges);
}

}  // namespace dalle::data
