#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "nn/parameters.hpp"

namespace dalle::optim {

/// What changes from one update to the next.
struct Update {
  int64_t number = 1;  // from 1
  double learning_rate = 0;
  /// Undoes the loss scale, and clips.
  double gradient_scale = 1;
};

/// The same flat range of each of a unit's buffers. It may take in padding, whose zeros must stay zeros.
struct Slice {
  const nn::Unit& unit;
  int64_t first = 0;  // in the unit
  /// These three are fp32. The state is in the order of its names.
  Tensor weights;
  Tensor gradient;
  std::span<const Tensor> state;
  /// If layers see the weights in 16 bits, this must receive the new ones. It cannot be read.
  Tensor rounded;
};

/// The mathematics of an update. A rule holds no tensors, and does not know where they live.
class UpdateRule {
 public:
  virtual ~UpdateRule() = default;

  /// Each names one fp32 value for each weight, which starts at zero. A checkpoint stores it as NAME/TENSOR.
  /// The text must last as long as the rule.
  virtual std::vector<std::string_view> state_names() const = 0;
  /// If not, a slice may begin and end anywhere.
  virtual bool needs_whole_matrices() const { return false; }
  /// Changes the weights and the state in place, and keeps the weights under the unit's ceiling.
  virtual void apply(Device& device, const Update& update, const Slice& slice) const = 0;
};

struct ParameterGroup {
  std::shared_ptr<const UpdateRule> rule;
  /// By default, all units that are left.
  std::function<bool(const nn::Unit&)> contains = [](const nn::Unit&) { return true; };
};

/// Says how each unit is updated: by the rule of the first group that contains it.
class Optimizer {
 public:
  /// For a model that is never updated.
  Optimizer() = default;
  explicit Optimizer(std::vector<ParameterGroup> groups) : groups_(std::move(groups)) {}

  /// A unit that is frozen, or in no group, has no rule and no state.
  const UpdateRule* rule_for(const nn::Unit& unit) const;
  std::vector<std::string_view> state_names(const nn::Unit& unit) const;
  /// Of all units, each name once.
  std::vector<std::string_view> state_names(const nn::ParameterSet& parameters) const;
  bool has_state(const nn::Unit& unit, std::string_view name) const;
  /// The number of weights that have this state.
  int64_t state_size(const nn::ParameterSet& parameters, std::string_view name) const;

 private:
  std::vector<ParameterGroup> groups_;
};

}  // namespace dalle::optim
