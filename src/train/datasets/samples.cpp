#include "train/datasets/samples.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/random.hpp"
#include "data/parallel_for.hpp"
#include "runtime/in_turns.hpp"
#include "train/datasets/source_check.hpp"

namespace dalle {
namespace {

constexpr int64_t kSamplesAtOnce = 256;
constexpr double kAffordableIds = 1 << 23;

std::uint64_t key_checksum(const std::string& key) { return key.empty() ? 0 : rng::derive(0, key); }

class SourceSamples final : public Samples {
 public:
  SourceSamples(const data::PictureSource& source, data::Captions captions, int threads)
      : source_(source), captions_(captions), threads_(threads) {}

  int64_t size() const override { return source_.size(); }
  int64_t affordable() const override { return affordable_pictures(source_); }

  std::vector<SampleId> glance(std::span<const int64_t> rows) const override {
    std::vector<SampleId> ids(rows.size());
    data::parallel_for(std::ssize(rows), threads_, [&](int64_t at) {
      ids[at].key = key_checksum(source_.key(rows[at]));
      ids[at].picture_bytes = source_.stamp(rows[at]).picture_bytes;
    });
    return ids;
  }

  void complete(std::span<const int64_t> rows, std::span<SampleId> ids) const override {
    data::parallel_for(std::ssize(rows), threads_, [&](int64_t at) {
      const std::uint64_t picture = picture_checksum(source_, rows[at]);
      ids[at].picture = picture == kUnreadablePicture ? 0 : picture;
      if (captions_ == data::Captions::kRequired) ids[at].captions = captions_checksum(source_, rows[at], "");
    });
  }

 private:
  const data::PictureSource& source_;
  data::Captions captions_;
  int threads_;
};

/// A picture stands for its first crop.
class TokenSamples final : public Samples {
 public:
  explicit TokenSamples(const data::TokenDataset& tokens) : tokens_(tokens), crops_(tokens.format().crops) {}

  int64_t size() const override { return tokens_.rows() / crops_; }
  int64_t affordable() const override {
    return 1 + static_cast<int64_t>(kAffordableIds / tokens_.ids_per_row()) / crops_;
  }

  std::vector<SampleId> glance(std::span<const int64_t> rows) const override {
    std::vector<SampleId> ids;
    while (ids.size() < rows.size()) {
      const std::span<const int64_t> rest = rows.subspan(ids.size());
      int64_t run = 1;
      while (run < std::ssize(rest) && rest[run] == rest[0] + run) ++run;
      const std::vector<data::RowChecksums> read = tokens_.checksums(rest[0] * crops_, run * crops_);
      for (int64_t at = 0; at < run; ++at) {
        const data::RowChecksums& row = read[at * crops_];
        ids.push_back({.picture = row.picture, .codes = row.image, .captions = row.captions});
      }
    }
    return ids;
  }

  void complete(std::span<const int64_t> rows, std::span<SampleId> ids) const override {
    for (std::size_t at = 0; at < rows.size(); ++at)
      ids[at].key = key_checksum(tokens_.key(rows[at] * crops_));
  }

 private:
  const data::TokenDataset& tokens_;
  int64_t crops_;
};

void put(MessageWriter& message, const SampleId& id) {
  for (const std::uint64_t field : {id.key, id.picture, id.codes, id.captions, id.picture_bytes})
    message.put(field);
}

SampleId take_id(MessageReader& message) {
  const auto next = [&] { return message.take<std::uint64_t>(); };
  return {next(), next(), next(), next(), next()};
}

std::vector<SampleId> read_ids(const Context& context, const Samples& samples, std::span<const int64_t> rows,
                               bool whole) {
  std::vector<SampleId> all;
  in_turns(
      context, "", std::ssize(rows), kSamplesAtOnce,
      [&](comm::Range range, MessageWriter& message) {
        const std::span<const int64_t> own = rows.subspan(range.first, range.count);
        std::vector<SampleId> ids = samples.glance(own);
        if (whole || ids.front().codes == 0) samples.complete(own, ids);
        for (const SampleId& id : ids) put(message, id);
      },
      [&](MessageReader& message) { all.push_back(take_id(message)); });
  return all;
}

/// What another sample may share with this one to count as the same, the surest first. 0 matches nothing.
std::vector<std::uint64_t> likenesses(const SampleId& id) {
  std::vector<std::uint64_t> all;
  const auto add = [&](std::uint64_t needed, std::uint64_t second, std::uint64_t third) {
    const rng::Key kind = all.size();
    all.push_back(needed == 0 ? 0 : rng::derive(rng::derive(rng::derive(kind, needed), second), third));
  };
  for (const std::uint64_t content : {id.picture, id.codes}) {
    add(content, id.key, id.captions);
    add(content, id.key, 0);
    add(content, 0, id.captions);
  }
  add(id.picture, 0, 0);
  add(id.key, id.captions, 0);
  return all;
}

/// Gives each wanted sample the likest of the rows that it is offered, and no row to two.
class Matcher {
 public:
  explicit Matcher(std::span<const PlacedSample> wanted) : best_(wanted.size()) {
    for (std::size_t number = 0; number < wanted.size(); ++number) {
      const SampleId& id = wanted[number].id;
      if (id.picture != 0) pictures_.insert(id.picture);
      fields_.insert({id.key, id.picture, id.codes, id.captions, id.picture_bytes});
      for (const std::uint64_t likeness : likenesses(id)) {
        if (likeness != 0) waiting_[likeness].push_back(number);
      }
    }
    fields_.erase(0);
  }

  bool may_match(const SampleId& id) const {
    return std::ranges::any_of(std::array{id.key, id.picture, id.codes, id.captions, id.picture_bytes},
                               [&](std::uint64_t field) { return fields_.contains(field); });
  }

  void offer(const PlacedSample& sample) {
    if (pictures_.contains(sample.id.picture)) same_pictures_.push_back(sample.row);
    const std::vector<std::uint64_t> own = likenesses(sample.id);
    for (std::size_t rank = 0; rank < own.size(); ++rank) {
      const auto found = waiting_.find(own[rank]);
      if (found == waiting_.end()) continue;
      std::vector<std::size_t>& numbers = found->second;
      while (!numbers.empty() && best_[numbers.back()].rank <= rank) numbers.pop_back();
      if (numbers.empty()) continue;
      best_[numbers.back()] = {rank, sample};
      return;
    }
  }

  FoundSamples found() const {
    std::vector<PlacedSample> samples;
    for (const Match& match : best_) {
      if (match.rank != Match::kNone) samples.push_back(match.sample);
    }
    std::ranges::sort(samples, {}, &PlacedSample::row);
    std::vector<int64_t> copies = same_pictures_;
    std::erase_if(copies, [&](int64_t row) {
      return std::ranges::binary_search(samples, row, {}, &PlacedSample::row);
    });
    return {std::move(samples), std::move(copies)};
  }

 private:
  struct Match {
    static constexpr std::size_t kNone = ~std::size_t{0};
    std::size_t rank = kNone;
    PlacedSample sample;
  };

  std::unordered_set<std::uint64_t> fields_;
  std::unordered_set<std::uint64_t> pictures_;
  std::vector<int64_t> same_pictures_;
  std::unordered_map<std::uint64_t, std::vector<std::size_t>> waiting_;
  std::vector<Match> best_;
};

}  // namespace

std::unique_ptr<Samples> samples_of(const Context& context, const data::PictureSource& source,
                                    data::Captions captions) {
  return std::make_unique<SourceSamples>(source, captions, context.backend.threads);
}

std::unique_ptr<Samples> samples_of(const data::TokenDataset& tokens) {
  return std::make_unique<TokenSamples>(tokens);
}

std::vector<SampleId> identify(const Context& context, const Samples& samples,
                               std::span<const int64_t> rows) {
  return read_ids(context, samples, rows, true);
}

std::vector<SampleId> identify_contents(const Context& context, const Samples& samples,
                                        std::span<const int64_t> rows) {
  return read_ids(context, samples, rows, false);
}

FoundSamples find_samples(const Context& context, const Samples& samples,
                          std::span<const PlacedSample> wanted) {
  if (wanted.empty()) return {};
  Matcher matcher(wanted);
  const auto pick_candidates = [&](comm::Range range, MessageWriter& message) {
    std::vector<int64_t> all(range.count);
    std::iota(all.begin(), all.end(), range.first);
    std::vector<int64_t> rows;
    std::vector<SampleId> ids;
    for (int64_t row = range.first; const SampleId& id : samples.glance(all)) {
      if (matcher.may_match(id)) {
        rows.push_back(row);
        ids.push_back(id);
      }
      ++row;
    }
    samples.complete(rows, ids);
    for (std::size_t at = 0; at < rows.size(); ++at) {
      message.put(rows[at]);
      put(message, ids[at]);
    }
  };
  in_turns(context, "", samples.size(), kSamplesAtOnce, pick_candidates,
           [&](MessageReader& message) { matcher.offer({message.take<int64_t>(), take_id(message)}); });
  return matcher.found();
}

}  // namespace dalle
