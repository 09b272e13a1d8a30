#include "config/settings.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "config/text.hpp"
#include "config/values.hpp"

namespace dalle::config {
namespace {

constexpr std::size_t kLongestListLine = 100;

template <class Wanted>
const Wanted& typed(const Settings& settings, std::string_view key) {
  const auto* value = std::get_if<Wanted>(&settings.value(key));
  if (value == nullptr)
    throw Error("the setting " + std::string(key) + " is " + expectation(known_setting(key)));
  return *value;
}

}  // namespace

std::string Settings::to_toml() const {
  std::string text;
  std::string_view section;
  for (const std::string_view key : keys()) {
    if (section_of(key) != section) {
      section = section_of(key);
      text += "\n[" + std::string(section) + "]\n";
    }
    const Setting& setting = known_setting(key);
    const Value recorded = setting.is_path() ? with_each_path(value(key), protect_path) : value(key);
    std::string written = toml_text(recorded);
    if (setting.is_list() && written.size() > kLongestListLine) {
      written = "[\n";
      for (const Value& item : items_of(recorded)) written += "  " + toml_text(item) + ",\n";
      written += "]";
    }
    text += std::string(name_of(key)) + " = " + written + "\n";
  }
  return text;
}

Settings Settings::for_task(Task task) const {
  Settings other(task);
  for (const Setting& setting : table()) {
    if (!setting.applies_to(task)) continue;
    const auto own = values_.find(setting.key);
    if (const auto& fallback = setting.default_for(task)) other.values_.emplace(setting.key, *fallback);
    if (own != values_.end()) other.values_[own->first] = own->second;
    if (given(setting.key)) other.given_.emplace(setting.key);
  }
  other.worth_naming_ = worth_naming_;
  other.ruled_out_ = ruled_out_;
  other.values_["task"] = std::string(task_name(task));
  return other;
}

const Value* Settings::find(std::string_view key) const {
  if (const auto found = values_.find(key); found != values_.end()) return &found->second;
  const auto& fallback = known_setting(key).default_for(task_);
  return fallback ? &*fallback : nullptr;
}

bool Settings::has(std::string_view key) const { return find(key) != nullptr; }

bool Settings::given(std::string_view key) const { return given_.contains(known_setting(key).key); }

const Value& Settings::value(std::string_view key) const {
  const Value* found = find(key);
  if (found == nullptr) throw Error("the setting " + std::string(key) + " has no value");
  return *found;
}

bool Settings::flag(std::string_view key) const { return typed<bool>(*this, key); }
std::int64_t Settings::integer(std::string_view key) const { return typed<std::int64_t>(*this, key); }
double Settings::real(std::string_view key) const { return typed<double>(*this, key); }
std::string Settings::text(std::string_view key) const { return typed<std::string>(*this, key); }
std::filesystem::path Settings::path(std::string_view key) const { return text(key); }
std::vector<double> Settings::reals(std::string_view key) const {
  return typed<std::vector<double>>(*this, key);
}

std::vector<std::string> Settings::texts(std::string_view key) const {
  return typed<std::vector<std::string>>(*this, key);
}

std::vector<std::filesystem::path> Settings::paths(std::string_view key) const {
  const std::vector<std::string> names = texts(key);
  return {names.begin(), names.end()};
}

void Settings::set(std::string_view key, Value value) {
  const Setting& setting = known_setting(key);
  const std::string name(key);
  if (!setting.applies_to(task_)) throw Error(name + " is not a setting of " + std::string(task_name(task_)));
  const std::string shown = excerpt(toml_text(value));
  if (const auto converted = convert(setting, {.items = {value}})) value = *converted;
  if (const auto wrong = complaint(setting, value))
    throw InputError(name + " comes to " + shown + ": " + *wrong);
  if (setting.from_data && given(key) && this->value(key) != value) {
    throw InputError(name + " = " + toml_text(this->value(key)) + ", but the data has " + shown +
                     "; remove the key");
  }
  values_[name] = std::move(value);
  if (key == "train.steps") rule_out("train.epochs");
}

bool Settings::rule_out(std::string_view key) {
  return ruled_out_.emplace(key).second && given(key) && worth_naming_.contains(key);
}

std::vector<std::string_view> Settings::keys() const {
  std::vector<std::string_view> in_force;
  for (const Setting& setting : table()) {
    if (values_.contains(setting.key) && !is_ruled_out(setting.key)) in_force.push_back(setting.key);
  }
  return in_force;
}

std::vector<Difference> differences(const Settings& before, const Settings& now) {
  const auto shown = [](const Settings& settings, std::string_view key) {
    return settings.has(key) ? excerpt(toml_text(settings.value(key))) : "unset";
  };
  std::vector<Difference> found;
  for (const Setting& setting : table()) {
    const std::string_view key = setting.key;
    if (setting.is_path() || !setting.applies_to(now.task()) ||
        (before.task() != now.task() && key != "task"))
      continue;
    if (before.is_ruled_out(key) || now.is_ruled_out(key)) continue;
    if (before.has(key) == now.has(key) && (!now.has(key) || before.value(key) == now.value(key))) continue;
    found.push_back({std::string(key), shown(before, key), shown(now, key), setting.on_resume});
  }
  return found;
}

}  // namespace dalle::config
