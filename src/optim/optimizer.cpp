#include "optim/optimizer.hpp"

#include <algorithm>

namespace dalle::optim {

const UpdateRule* Optimizer::rule_for(const nn::Unit& unit) const {
  if (unit.frozen) return nullptr;
  for (const ParameterGroup& group : groups_) {
    if (group.contains(unit)) return group.rule.get();
  }
  return nullptr;
}

std::vector<std::string_view> Optimizer::state_names(const nn::Unit& unit) const {
  const UpdateRule* rule = rule_for(unit);
  return rule != nullptr ? rule->state_names() : std::vector<std::string_view>();
}

std::vector<std::string_view> Optimizer::state_names(const nn::ParameterSet& parameters) const {
  std::vector<std::string_view> names;
  for (const nn::Unit& unit : parameters.units()) {
    for (const std::string_view name : state_names(unit)) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return names;
}

bool Optimizer::has_state(const nn::Unit& unit, std::string_view name) const {
  return std::ranges::count(state_names(unit), name) > 0;
}

int64_t Optimizer::state_size(const nn::ParameterSet& parameters, std::string_view name) const {
  int64_t size = 0;
  for (const nn::Unit& unit : parameters.units()) {
    if (!has_state(unit, name)) continue;
    for (const nn::NamedTensor& tensor : unit.tensors) size += tensor.size;
  }
  return size;
}

}  // namespace dalle::optim
