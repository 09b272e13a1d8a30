#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "base/error.hpp"
#include "base/timeline.hpp"

namespace dalle::data {

/// Runs `produce(step)` for each step in [first_step, end_step) on a background thread, at most `depth` steps
/// ahead of the consumer. The destructor waits only for the call in progress.
template <class Result>
class Prefetcher {
 public:
  Prefetcher(std::function<Result(std::int64_t)> produce, std::int64_t first_step, std::int64_t end_step,
             std::size_t depth = 2)
      : produce_(std::move(produce)),
        depth_(depth > 0 ? depth : 1),
        thread_([this, first_step, end_step] { run(first_step, end_step); }) {}

  ~Prefetcher() {
    change([&] { stopping_ = true; });
    thread_.join();
  }

  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  /// Whether `next` would return a result at once.
  bool is_ready() {
    const std::lock_guard lock(mutex_);
    return !ready_.empty();
  }

  /// The next step's result. What `produce` threw is rethrown here, at the step that failed.
  Result next() {
    const timeline::Span span(timeline::Activity::data, "next batch");
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !ready_.empty() || finished_; });
    if (ready_.empty()) {
      if (error_) std::rethrow_exception(error_);
      throw Error("a batch was requested after the last step");
    }
    Result result = std::move(ready_.front());
    ready_.pop_front();
    changed_.notify_all();
    return result;
  }

 private:
  template <class Change>
  void change(const Change& apply) {
    const std::lock_guard lock(mutex_);
    apply();
    changed_.notify_all();
  }

  bool wait_for_room() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ready_.size() < depth_ || stopping_; });
    return !stopping_;
  }

  void run(std::int64_t first_step, std::int64_t end_step) {
    try {
      for (std::int64_t step = first_step; step < end_step && wait_for_room(); ++step) {
        Result result = produce_(step);
        change([&] { ready_.push_back(std::move(result)); });
      }
    } catch (...) {
      change([&] { error_ = std::current_exception(); });
    }
    change([&] { finished_ = true; });
  }

  std::function<Result(std::int64_t)> produce_;
  std::size_t depth_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Result> ready_;
  std::exception_ptr error_;
  bool stopping_ = false;
  bool finished_ = false;
  std::thread thread_;  // Last, so that it starts once the rest exists.
};

}  // namespace dalle::data
