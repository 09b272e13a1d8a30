#pragma once

#include "config/table.hpp"

/// The declarations that make up the table of settings, a file for each topic.
namespace dalle::config::sections {

using enum Type;

constexpr TaskSet kVae = only(Task::train_vae);
constexpr TaskSet kEncode = only(Task::encode);
constexpr TaskSet kDalle = only(Task::train_dalle);
constexpr TaskSet kGenerate = only(Task::generate);
constexpr TaskSet kClip = only(Task::train_clip);
constexpr TaskSet kEvaluate = only(Task::evaluate);
constexpr TaskSet kTraining = kVae | kDalle | kClip;
constexpr TaskSet kAll = kTraining | kEncode | kGenerate | kEvaluate;

// Far beyond any real run, yet small enough that sizes made from them fit in 64 bits.
constexpr double kMaxWidth = 1 << 20;
constexpr double kMaxTokens = 1 << 24;
constexpr double kMaxBatch = 1 << 24;
constexpr double kMaxCount = 1e11;
constexpr double kMaxRate = 1e6;

using Texts = std::vector<std::string>;
using Reals = std::vector<double>;

/// Fills in one Setting, so that the table reads as a list of declarations.
class Entry {
 public:
  explicit Entry(Setting& setting) : setting_(setting) {}

  Entry& fallback(const Value& value, TaskSet tasks = kAll) {
    for (const Task task : kTasks) {
      if ((tasks & only(task)) == 0) continue;
      auto& slot = setting_.defaults.at(static_cast<std::size_t>(task));
      slot = value;
      const auto* whole = std::get_if<std::int64_t>(&value);
      if (whole != nullptr && setting_.type == real) slot = static_cast<double>(*whole);
    }
    return *this;
  }
  Entry& unset(std::string_view meaning) { return with(setting_.when_unset, meaning); }
  Entry& required(TaskSet tasks, std::string_view example) {
    return with(setting_.required_by, tasks).with(setting_.example, example);
  }
  Entry& within(double low, double high) { return with(setting_.range, Range{low, high}); }
  Entry& positive(double high) { return with(setting_.range, Range{0, high, true, false}); }
  Entry& below_one() { return with(setting_.range, Range{0, 1, false, true}); }
  Entry& one_of(std::initializer_list<Value> choices) { return with(setting_.choices, choices); }
  Entry& list_of(std::size_t size) { return with(setting_.list_size, size); }
  Entry& from_data() { return with(setting_.from_data, true).unset("the token file's"); }
  Entry& words() { return with(setting_.words, true); }
  Entry& per_job() { return with(setting_.per_job, true); }
  Entry& on_resume(OnResume rule) { return with(setting_.on_resume, rule); }

 private:
  template <class Field, class Source>
  Entry& with(Field& field, const Source& value) {
    field = value;
    return *this;
  }

  Setting& setting_;
};

/// Adds settings that share their tasks and their rule for resuming.
struct Group {
  std::vector<Setting>& settings;
  TaskSet tasks;
  OnResume on_resume;
  bool per_job = false;

  Entry operator()(std::string_view key, Type type, std::string_view help) const {
    return (*this)(key, type, tasks, help);
  }
  Entry operator()(std::string_view key, Type type, TaskSet own_tasks, std::string_view help) const {
    Setting& setting = settings.emplace_back();
    setting.key = key;
    setting.type = type;
    setting.tasks = own_tasks;
    setting.on_resume = on_resume;
    setting.per_job = per_job;
    setting.help = help;
    return Entry(setting);
  }
};

void add_general(std::vector<Setting>& settings);
void add_data(std::vector<Setting>& settings);
void add_text(std::vector<Setting>& settings);
void add_vae(std::vector<Setting>& settings);
void add_dalle_model(std::vector<Setting>& settings);
void add_vae_model(std::vector<Setting>& settings);
void add_clip_model(std::vector<Setting>& settings);
void add_train(std::vector<Setting>& settings);
void add_interruptions(std::vector<Setting>& settings);
void add_optimizer(std::vector<Setting>& settings);
void add_zero(std::vector<Setting>& settings);
void add_checkpoint(std::vector<Setting>& settings);
void add_generate(std::vector<Setting>& settings);
void add_evaluate(std::vector<Setting>& settings);

}  // namespace dalle::config::sections
