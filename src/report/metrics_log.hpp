#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <variant>
#include <vector>

namespace dalle {

struct Metric {
  std::string name;
  std::variant<std::int64_t, double, bool> value;
};

/// Whether a file holds whole lines that MetricsLog did not write for a training run, and might drop.
bool has_foreign_lines(const std::filesystem::path& path);

/// metrics.jsonl: one object for each logged step, each step once, also after a restart. For rank 0.
class MetricsLog {
 public:
  /// Keeps the steps up to `resumed_step`, which is 0 for a fresh run, and drops later ones and torn lines.
  MetricsLog(const std::filesystem::path& path, std::int64_t resumed_step);

  /// Writes and flushes {"step": step, then the metrics in order}. Values that are not finite become null.
  /// Steps must rise.
  void append(std::int64_t step, const std::vector<Metric>& metrics);

 private:
  std::filesystem::path path_;
  std::ofstream file_;
  std::int64_t last_step_ = 0;
};

}  // namespace dalle
