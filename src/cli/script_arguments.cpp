#include "cli/script_arguments.hpp"

#include "config/compat/script_flags.hpp"
#include "config/compat/scripts.hpp"

namespace dalle::cli {
namespace {

const config::ScriptFlag* find_flag(std::string_view name) {
  for (const config::Script& script : config::dalle_pytorch_scripts()) {
    if (const config::ScriptFlag* flag = script.find(name)) return flag;
  }
  return nullptr;
}

}  // namespace

std::vector<config::GivenFlag> take_script_flags(std::vector<std::string>& arguments) {
  std::vector<config::GivenFlag> flags;
  std::vector<std::string> others;
  auto next = arguments.begin();
  while (next != arguments.end() && *next != "--") {
    const std::string& argument = *next++;
    const std::size_t equals = argument.find('=');
    const config::ScriptFlag* known =
        argument.starts_with("--") ? find_flag(argument.substr(2, equals - 2)) : nullptr;
    if (known == nullptr) {
      others.push_back(argument);
      continue;
    }
    config::GivenFlag& flag = flags.emplace_back(config::GivenFlag{std::string(known->name)});
    if (equals != std::string::npos) {
      flag.value = argument.substr(equals + 1);
    } else if (next != arguments.end() && !next->starts_with("--") &&
               (!known->is_switch || config::truth_of(*next))) {
      flag.value = *next++;
    }
  }
  others.insert(others.end(), next, arguments.end());
  arguments = std::move(others);
  return flags;
}

std::vector<std::string> script_flag_names() {
  std::vector<std::string> names;
  for (const config::Script& script : config::dalle_pytorch_scripts()) {
    for (const config::ScriptFlag& flag : script.flags) names.push_back("--" + std::string(flag.name));
  }
  return names;
}

}  // namespace dalle::cli
