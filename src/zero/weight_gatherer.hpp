#pragma once

#include <map>
#include <optional>
#include <vector>

#include "comm/collectives.hpp"
#include "zero/placement.hpp"
#include "zero/use_order.hpp"

namespace dalle::zero {

/// Brings whole weights to the layers. A sharded unit comes in up to three steps: from disk, to the device,
/// and from the group's other ranks. Each step has the time of one earlier unit's work, and a first step out
/// of offload has that of two, since large and small units alternate. Whole weights are refreshed after an
/// update, behind the next forward pass.
class WeightGatherer {
 public:
  WeightGatherer(Tiers& tiers, comm::Collectives& collectives, const std::vector<UnitState>& units,
                 const Layout& layout);

  void begin_pass(bool training);
  Tensor weights(int unit);
  void end_pass();

  /// This rank has changed its part of the unit's weights.
  void publish(int unit);
  void finish_transfers();

 private:
  struct Arrival {
    Arrival(Tiers& tiers, const Stored& weights) : piece(std::in_place, tiers, weights, Tier::device) {}

    std::optional<Transfer> piece;  // until the gather starts
    std::optional<comm::Collectives::Request> gather;
    Tensor whole;
  };

  /// Drops all units but the current one and those foreseen, and moves these along.
  void look_ahead(std::optional<int> current);
  int steps_left(const Arrival& arrival) const;
  void step(Arrival& arrival);
  void wait(Arrival& arrival);

  Tiers& tiers_;
  comm::Collectives& collectives_;
  const std::vector<UnitState>& units_;
  comm::ProcessGroup group_;
  /// How many units before its use a unit sets out.
  int reach_;
  UseOrder order_;
  std::optional<int> current_;
  std::map<int, Arrival> arriving_;
  std::map<int, comm::Collectives::Request> refreshing_;
};

}  // namespace dalle::zero
