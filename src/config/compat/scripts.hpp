#pragma once

#include <span>

#include "config/table.hpp"

namespace dalle::config {

/// One flag of a script that dalle_hpc replaces.
struct ScriptFlag {
  std::string_view name;
  /// The setting that it gives. Empty if it has no meaning here, and then `notice` says why.
  std::string_view key;
  /// For a flag that takes no value: the setting's value when the flag is on.
  std::string_view when_on;
  std::string_view notice;
  bool is_switch = false;
};

struct Script {
  std::string_view name;
  Task task;
  std::vector<ScriptFlag> flags;
  /// "key=value" for each of the script's defaults that is not ours too.
  std::vector<std::string_view> defaults;

  const ScriptFlag* find(std::string_view flag) const;
};

std::span<const Script> dalle_pytorch_scripts();

}  // namespace dalle::config
