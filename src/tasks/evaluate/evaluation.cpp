#include "tasks/evaluate/evaluation.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace dalle::tasks {
namespace {

constexpr const char* kHeldOut = "data.validation_samples";

}  // namespace

config::Settings Evaluation::data_settings(const std::string& key) const {
  if (settings.has(key)) return settings;
  if (!model.settings.has(key) || model.settings.integer(kHeldOut) == 0) {
    throw InputError("evaluate needs " + key + " for " + model.name() +
                     ", since the model names no held-out samples of its own");
  }
  config::Settings recorded = model.settings;
  for (const char* option : kSourceKeys) {
    if (settings.given(option)) recorded.set(option, settings.value(option));
  }
  return recorded;
}

int64_t Evaluation::held_out(const std::string& data_fingerprint) const {
  const io::CheckpointReader& checkpoint = model.checkpoint;
  const bool trained_on = checkpoint.has_attribute(stored::kDataFingerprint) &&
                          checkpoint.string(stored::kDataFingerprint) == data_fingerprint;
  const std::string key = model.settings.task() == config::Task::train_dalle ? "data.tokens" : "data.source";
  if (!trained_on && !settings.has(key)) {
    throw InputError("the data in the " + key + " of " + model.name() +
                     " is not what it was trained on, so its held-out samples are unknown; set " + key);
  }
  const int64_t in_training = trained_on ? model.settings.integer(kHeldOut) : 0;
  const int64_t count = settings.given(kHeldOut) ? settings.integer(kHeldOut) : in_training;
  if (trained_on && (count == 0 || count != in_training)) {
    context.console.warning("the model was trained on samples of these names, so the figures may flatter it");
  } else if (trained_on) {
    context.console.info("using the " + std::to_string(count) + " samples that training held out");
  }
  return count;
}

std::vector<int64_t> Evaluation::choose(int64_t available) const {
  const int64_t count = settings.has("evaluate.samples")
                            ? std::min(settings.integer("evaluate.samples"), available)
                            : available;
  std::vector<int64_t> indices(count);
  for (int64_t index = 0; index < count; ++index)
    indices[index] = index * (available / count) + index * (available % count) / count;
  return indices;
}

void in_turns(const Context& context, std::string_view label, int64_t total, int64_t batch,
              const std::function<void(comm::Range, MessageWriter&)>& work,
              const std::function<void(MessageReader&)>& collect) {
  const comm::World& world = context.world;
  if (!label.empty()) context.console.start_progress(label, total);
  for (int64_t done = 0; done < total;) {
    const int64_t first = done + world.rank() * batch;
    MessageWriter message;
    world.together([&] {
      if (first < total) work({first, std::min(batch, total - first)}, message);
    });
    for (const std::string& bytes : world.all_gather(message.bytes())) {
      for (MessageReader reader(bytes); !reader.empty();) collect(reader);
    }
    done = std::min(done + world.size() * batch, total);
    if (!label.empty()) context.console.progress(done);
  }
  if (!label.empty()) context.console.finish_progress();
}

}  // namespace dalle::tasks
