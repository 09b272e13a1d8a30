#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "config/input_file.hpp"
#include "config/values.hpp"

namespace dalle::config {

/// A JSON file as dotted keys, each taken at most once. A null or "auto" counts as absent.
class JsonKeys {
 public:
  /// Takes the forms of strict_json. Throws InputError, also for a repeated key.
  explicit JsonKeys(const InputFile& file);

  const std::string& name() const { return name_; }
  bool has(const std::string& key) const { return values_.contains(key); }
  /// True also for a key that is "auto" or taken.
  bool mentions(const std::string& key) const { return mentioned_.contains(key); }
  /// Whether the file has such an object, however empty.
  bool has_section(const std::string& key) const { return sections_.contains(key); }

  std::optional<Written> take(const std::string& key);
  /// These throw InputError for a value of another type.
  std::optional<bool> take_flag(const std::string& key);
  std::optional<double> take_number(const std::string& key);
  std::optional<std::int64_t> take_count(const std::string& key);
  /// In lower case.
  std::optional<std::string> take_word(const std::string& key);

  /// Drops a key or a whole section, and returns whether there was anything.
  bool drop(const std::string& key);
  std::vector<std::string> untaken() const;

  InputError error(const std::string& key, const std::string& problem) const;

 private:
  std::optional<Value> take_as(const std::string& key, const Setting& kind);

  std::string name_;
  std::map<std::string, Written> values_;
  std::set<std::string> sections_;
  std::set<std::string> mentioned_;
};

}  // namespace dalle::config
