#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace dalle::comm {

constexpr double kDefaultStallSeconds = 1800;

/// Consecutive items.
struct Range {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// One rank's part of `total` items. Parts differ by at most one item, and rank 0's is the largest.
Range share_of(std::int64_t total, int rank, int ranks);

/// What World::run_or_fail_all throws is also one of these. Every rank has it at the same place, so unlike
/// after any other error, they can catch it and go on in step.
struct SharedFailure {
  std::string reason;
};

/// The job's ranks, and small exchanges between their hosts. It starts and ends MPI, so a process has only
/// one, used from its main thread. Every rank makes the same calls in the same order.
class World {
 public:
  /// Throws InputError if the launcher and MPI do not agree on the job.
  World();
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool is_root() const { return rank_ == 0; }
  /// Among the ranks of this node.
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }
  Range share_of(std::int64_t total) const { return comm::share_of(total, rank_, size_); }

  /// A wait for other ranks that lasts longer throws, and names those that do not come.
  void set_stall_seconds(double seconds);
  double stall_seconds() const { return stall_seconds_; }
  /// What this rank is doing, for messages. `activity` is a literal, such as "saving". From the first note
  /// on, a rank that stays blocked for the stall's time also ends itself.
  void note(std::int64_t step, const char* activity) const;
  /// For a wait outside MPI, as on a GPU: call it over and over, first with `waited` = 0. It answers other
  /// ranks, and returns why to give up, or nothing.
  std::string while_waiting(std::string_view awaited, double waited) const;

  void sum(std::span<double> values) const;
  void max_of_each(std::span<double> values) const;
  double max(double value) const;
  double min(double value) const { return -max(-value); }

  /// Rank 0's bytes.
  std::string broadcast(std::string bytes) const;
  /// Every rank's bytes in rank order: on rank 0 alone, on all ranks, or those of this node on its ranks.
  std::vector<std::string> gather(std::string_view bytes) const;
  std::vector<std::string> all_gather(std::string_view bytes) const;
  std::vector<std::string> all_gather_on_node(std::string_view bytes) const;

  /// Runs `work`, which must not wait for other ranks, and waits for all. If it throws anywhere, every rank
  /// throws the first such error.
  void run_or_fail_all(const std::function<void()>& work) const;
  /// The same for work that rank 0 does alone.
  void on_root(const std::function<void()>& work) const;

  /// For a rank that has failed: waits briefly for the others to fail too. If they do, returns every rank's
  /// report; if not, they are stuck or still at work, and only `abort` can end them.
  std::optional<std::vector<std::string>> meet_after_failure(std::string_view report) const;
  [[noreturn]] void abort(int exit_code) const;

  /// "rank 3 on node017"
  std::string name() const;
  /// "rank 3 on node017 at step 12 (saving)"
  std::string whereabouts() const;

 private:
  struct Communicators;
  std::unique_ptr<Communicators> communicators_;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int local_size_ = 1;
  double stall_seconds_ = kDefaultStallSeconds;
};

/// Plain values as bytes for the exchanges above, and back.
template <class Plain>
std::string_view to_bytes(const std::vector<Plain>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Plain)};
}

template <class Plain>
std::vector<Plain> concatenate(std::span<const std::string> parts) {
  std::vector<Plain> values;
  for (const std::string& part : parts) {
    if (part.empty()) continue;
    const std::size_t first = values.size();
    values.resize(first + part.size() / sizeof(Plain));
    std::memcpy(values.data() + first, part.data(), part.size());
  }
  return values;
}

}  // namespace dalle::comm
