#include "train/saver.hpp"

#include <algorithm>
#include <utility>

#include "base/duration.hpp"
#include "base/error.hpp"
#include "base/format.hpp"
#include "kernels/host/memory.hpp"
#include "train/datasets/training_data.hpp"
#include "train/memory/device_fit.hpp"
#include "train/run_record.hpp"

namespace dalle {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kSaveSeconds = "save_seconds";
/// Of one node, on a busy shared file system.
constexpr double kGuessedBytesPerSecond = 200e6;

std::shared_ptr<std::byte> memory_if_granted(int64_t bytes) {
  try {
    return host::map_segment(bytes);
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace

Saver::Saver(const Context& context, zero::Engine& engine, Recipe& recipe, io::RunFolder folder,
             const StoredModel* resumed)
    : context_(context), engine_(engine), recipe_(recipe), folder_(std::move(folder)) {
  const auto node_bytes = static_cast<double>(zero::StateWriter::snapshot_size(engine) * sizeof(float)) *
                          context.world.local_size();
  const bool measured = resumed != nullptr && resumed->checkpoint.has_attribute(kSaveSeconds) &&
                        resumed->checkpoint.integer(stored::kRanks) == context.world.size();
  seconds_to_save_ = measured ? resumed->checkpoint.real(kSaveSeconds) : node_bytes / kGuessedBytesPerSecond;
}

// The memory is kept and touched ahead of time: a copy into fresh pages takes several times as long.
void Saver::reserve_snapshot() {
  engine_.synchronize();
  const int64_t size = zero::StateWriter::snapshot_size(engine_);
  if (has_room_for_snapshot(context_, engine_))
    snapshot_memory_ = memory_if_granted(size * int64_t{sizeof(float)});
  if (context_.world.min(snapshot_memory_ ? 1 : 0) == 0) {
    snapshot_memory_.reset();
    context_.console.info("training will wait for each save: a snapshot needs " +
                          format_bytes(size * int64_t{sizeof(float)}) +
                          " of spare host memory on each rank, and no state on NVMe");
    return;
  }
  snapshot_ = {reinterpret_cast<float*>(snapshot_memory_.get()), static_cast<std::size_t>(size)};
  snapshot_touched_ =
      std::async(std::launch::async, [this] { std::fill(snapshot_.begin(), snapshot_.end(), 0.0F); });
}

void Saver::save(Request request) {
  finish();
  request.in_background = request.in_background && !snapshot_.empty();
  pause_for([&] { begin(std::move(request)); });
  if (!pending_->request.in_background) finish();
}

bool Saver::is_busy() const {
  return phase_.valid() && phase_.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
}

void Saver::advance() {
  if (!pending_) return;
  const bool is_last_phase = !pending_->writer;
  pause_for([&] { complete_phase(); });
  if (is_last_phase) report();
}

void Saver::finish() {
  while (pending_) advance();
}

void Saver::pause_for(const std::function<void()>& work) {
  engine_.synchronize();
  const Clock::time_point start = Clock::now();
  try {
    work();
  } catch (const comm::SharedFailure&) {
    // On a full disk, the part that was written would leave no room even for the log.
    const std::filesystem::path unfinished = folder_.staging_folder(pending_->request.step);
    pending_.reset();
    std::error_code ignored;
    if (context_.world.is_root()) std::filesystem::remove_all(unfinished, ignored);
    throw;
  }
  paused_seconds_ += seconds_since(start);
}

void Saver::begin(Request request) {
  const Clock::time_point began = Clock::now();
  pending_ = std::make_unique<Pending>();
  Pending& save = *pending_;
  save.request = std::move(request);
  save.contents.attributes = save.request.attributes;
  save.paused_before = paused_seconds_;

  const std::filesystem::path staging = folder_.staging_folder(save.request.step);
  context_.world.on_root([&] { folder_.begin_save(save.request.step); });
  recipe_.training_data().record(staging, newest_, save.contents);
  recipe_.complete_checkpoint(staging, newest_, save.contents);
  zero::StateWriter& writer = save.writer.emplace(engine_, staging);
  if (save.request.in_background) {
    snapshot_touched_.wait();
    writer.take_snapshot(snapshot_);
    start([&] { writer.write_from_snapshot(snapshot_); });
  } else {
    start([&] { writer.write_from_engine(); });
  }
  save.working_seconds = seconds_since(began);
}

/// A save that is waited for does the same work, on the main thread, when its result is asked for.
void Saver::start(std::function<void()> work) {
  const std::launch policy = pending_->request.in_background ? std::launch::async : std::launch::deferred;
  phase_ = std::async(policy, [work = std::move(work)] {
    const Clock::time_point began = Clock::now();
    work();
    return seconds_since(began);
  });
}

void Saver::complete_phase() {
  Pending& save = *pending_;
  context_.world.run_or_fail_all([&] { save.working_seconds += phase_.get(); });
  save.working_seconds = context_.world.max(save.working_seconds);
  if (!save.writer) return;

  save.contents.attributes[kSaveSeconds] = save.working_seconds;
  std::function<void()> write_index = save.writer->gather_index(std::move(save.contents));
  save.writer.reset();
  start([this, &request = save.request, is_root = context_.world.is_root(),
         write_index = std::move(write_index)] {
    if (!is_root) return;
    write_index();
    folder_.publish(request.step);
    note_checkpoint_in_record(folder_);
    if (request.retention) folder_.prune(*request.retention, request.step);
  });
}

void Saver::report() {
  newest_ = folder_.checkpoint_folder(pending_->request.step);
  seconds_to_save_ = pending_->working_seconds;
  context_.console.log_only("saved " + newest_->string() + " in " + format_real(seconds_to_save_) + " s" +
                            (pending_->request.in_background ? ", in the background" : "") +
                            "; training paused for " +
                            format_real(paused_seconds_ - pending_->paused_before) + " s");
  pending_.reset();
}

}  // namespace dalle
