#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace dalle {

/// A metric over the steps, in a fixed number of slots, so that its size does not grow with the run.
class Curve {
 public:
  struct Slot {
    double step = 0;
    double mean = 0;
    double low = 0;
    double high = 0;
    std::int64_t count = 0;
  };

  Curve(std::string label, std::int64_t last_step) : label_(std::move(label)), last_step_(last_step) {}

  /// Steps must rise. A value that is not finite is left out.
  void add(std::int64_t step, double value);

  const std::string& label() const { return label_; }
  const std::vector<Slot>& slots() const { return slots_; }

 private:
  std::string label_;
  std::int64_t last_step_;
  std::int64_t slot_ = -1;
  std::vector<Slot> slots_;
};

/// An HTML figure with an inline SVG. Each curve is a line of means in a band of extremes, which keeps spikes
/// in sight. Empty if no curve has a value.
std::string chart_html(const std::string& title, const std::vector<Curve>& curves, bool from_zero);

}  // namespace dalle
