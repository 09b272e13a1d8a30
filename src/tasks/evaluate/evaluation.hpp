#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "tasks/message.hpp"
#include "tasks/stored_model.hpp"
#include "tasks/watch/metrics_log.hpp"

/// What the three kinds of evaluation share. Every function here is collective.
namespace dalle::tasks {

/// How to read the source in data.source.
inline constexpr std::array kSourceKeys{"data.wds",        "data.image_column", "data.caption_column",
                                        "data.image_root", "data.delimiter",    "data.max_captions",
                                        "data.encoding"};

struct Evaluation {
  const Context& context;
  const config::Settings& settings;
  const StoredModel& model;

  /// The settings that name the data in `key`: the user's, or else those that the model was trained with, if
  /// they held samples out. What the user says of how to read a source counts in either case.
  config::Settings data_settings(const std::string& key) const;
  /// How many of the data's samples are held out, or 0 to use them all. Warns if those are training samples.
  int64_t held_out(const std::string& data_fingerprint) const;
  /// At most evaluate.samples indices below `available`, evenly spread.
  std::vector<int64_t> choose(int64_t available) const;
};

/// Cuts `total` items into batches, which the ranks take in turn, and hands what `work` wrote about each to
/// `collect` on every rank, in order. The batches do not depend on the ranks. A `label` shows progress.
void in_turns(const Context& context, std::string_view label, int64_t total, int64_t batch,
              const std::function<void(comm::Range, MessageWriter&)>& work,
              const std::function<void(MessageReader&)>& collect);

std::vector<Metric> evaluate_clip(const Evaluation& evaluation);
std::vector<Metric> evaluate_dalle(const Evaluation& evaluation);
std::vector<Metric> evaluate_vae(const Evaluation& evaluation);

}  // namespace dalle::tasks
