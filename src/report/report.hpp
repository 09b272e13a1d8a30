#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/checkpoint/run_folder.hpp"

namespace dalle {

struct ReportFacts {
  std::string task;
  std::string settings;  // as TOML
  std::int64_t step = 0;
  std::int64_t last_step = 0;
  /// Of the latest preview.
  std::vector<std::string> captions;
};

/// One page that needs no other file and no script: the curves of metrics.jsonl, the previews up to
/// `facts.step`, and the settings.
std::string report_html(const io::RunFolder& folder, const ReportFacts& facts);

/// Whether a file that starts so is such a page.
bool is_report(std::string_view start);

}  // namespace dalle
