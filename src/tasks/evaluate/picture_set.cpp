#include "tasks/evaluate/picture_set.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "data/parallel_for.hpp"
#include "data/sample_order.hpp"
#include "tasks/format.hpp"
#include "tasks/shared_source.hpp"

namespace dalle::tasks {

PictureSet::PictureSet(const Evaluation& evaluation, data::Captions captions)
    : evaluation_(evaluation),
      captions_(captions),
      source_(open_shared_source(evaluation.context, evaluation.data_settings("data.source"), captions)) {
  const int64_t held_out = evaluation.held_out(source_->fingerprint());
  rows_ = evaluation.choose(held_out > 0 ? held_out : source_->size());
  if (held_out == 0) return;
  const data::HoldOut split(source_->size(), held_out);
  for (int64_t& row : rows_) row = split.validation_row(row);
}

PictureSet::Batch PictureSet::load(comm::Range range, io::PictureShape shape) const {
  std::vector<data::Sample> samples(range.count);
  data::parallel_for(range.count, evaluation_.context.backend.threads, [&](int64_t index) {
    samples[index] =
        load_sample(*source_, rows_[range.first + index], {.shape = shape, .captions = captions_});
  });
  Batch batch{std::move(samples)};
  for (const data::Sample& sample : batch.samples) {
    if (!sample.bad) batch.pictures.push_back(sample.picture);
  }
  return batch;
}

std::vector<Metric> PictureSet::visit(
    io::PictureShape shape, int64_t batch,
    const std::function<void(std::vector<data::Sample>, const Tensor&, MessageWriter&)>& work,
    const std::function<void(MessageReader&)>& collect) const {
  const int64_t total = std::ssize(rows_);
  const comm::World& world = evaluation_.context.world;
  const int64_t turns = ceil_div(std::max<int64_t>(total - world.rank() * batch, 0), world.size() * batch);
  PictureFeed<Batch> feed(evaluation_.context.device(), {shape, std::min(batch, total), turns},
                          [&](int64_t turn) {
                            const int64_t first = (turn * world.size() + world.rank()) * batch;
                            return load({first, std::min(batch, total - first)}, shape);
                          });
  const auto sort_out = [&](comm::Range, MessageWriter& message) {
    auto [pixels, loaded] = feed.next();
    std::vector<data::Sample>& samples = loaded.samples;
    for (const data::Sample& sample : samples) {
      if (!sample.bad) continue;
      message.put(true);
      put_bad_sample(message, *sample.bad);
    }
    std::erase_if(samples, [](const data::Sample& sample) { return sample.bad.has_value(); });
    if (samples.empty()) return;
    message.put(false);
    work(std::move(samples), pixels, message);
  };

  int64_t skipped = 0;
  int64_t unreadable = 0;
  std::string example;
  in_turns(evaluation_.context, "picture", total, batch, sort_out, [&](MessageReader& message) {
    if (!message.take<bool>()) return collect(message);
    const data::BadSample bad = take_bad_sample(message);
    if (skipped++ == 0) example = bad.key + ": " + bad.reason;
    if (bad.unreadable)
      data::check_bad_share(++unreadable, total, evaluation_.settings.real("data.max_bad_share"),
                            source_->name(), &bad);
  });
  if (skipped == total)
    throw InputError("data.source: no sample of " + source_->name() + " can be used; " + example);
  if (skipped > 0)
    evaluation_.context.console.warning(format_count(skipped) + " sample(s) are left out, such as " +
                                        example);
  return {{"samples", total - skipped}, {"skipped_samples", skipped}};
}

}  // namespace dalle::tasks
