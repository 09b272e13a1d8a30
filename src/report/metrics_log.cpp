#include "report/metrics_log.hpp"

#include <nlohmann/json.hpp>
#include <string_view>

#include "base/error.hpp"
#include "io/fs/file.hpp"
#include "io/fs/file_system.hpp"
#include "io/fs/streams.hpp"

namespace dalle {
namespace {

using Json = nlohmann::ordered_json;

/// 0 for a line that a crash tore.
std::int64_t step_of(const std::string& line) {
  const Json entry = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  const auto step = entry.find("step");
  return step != entry.end() && step->is_number_integer() ? step->get<std::int64_t>() : 0;
}

/// Returns the last step that stays.
std::int64_t drop_steps_after(const std::filesystem::path& path, std::int64_t resumed_step) {
  const std::filesystem::path partial = path.string() + ".partial";
  std::ofstream kept = io::open_to_write(partial);
  std::int64_t last_step = 0;
  io::for_each_line(path, [&](const std::string& line) {
    const std::int64_t step = step_of(line);
    if (step <= last_step || step > resumed_step) return;
    kept << line << '\n';
    last_step = step;
  });
  kept.close();
  if (!kept) throw Error(with_errno("cannot rewrite " + path.string()));
  io::rename_durably(partial, path);
  return last_step;
}

}  // namespace

bool has_foreign_lines(const std::filesystem::path& path) {
  bool found = false;
  io::for_each_line(path, [&](const std::string& line) {
    constexpr std::string_view kStart = R"({"step":)";
    const bool starts_alike = line.starts_with(kStart) || kStart.starts_with(line);
    found = found || !starts_alike ||
            (line.ends_with('}') && line.find(R"("clip_factor":)") == std::string::npos);
  });
  return found;
}

MetricsLog::MetricsLog(const std::filesystem::path& path, std::int64_t resumed_step) : path_(path) {
  if (io::is_file(path)) last_step_ = drop_steps_after(path, resumed_step);
  file_ = io::open_to_write(path, std::ios::app);
}

void MetricsLog::append(std::int64_t step, const std::vector<Metric>& metrics) {
  if (step <= last_step_) {
    throw Error(path_.string() + ": step " + std::to_string(step) + " comes after step " +
                std::to_string(last_step_));
  }
  Json entry;
  entry["step"] = step;
  // The library writes null for a number that is not finite.
  for (const Metric& metric : metrics)
    std::visit([&](auto value) { entry[metric.name] = value; }, metric.value);
  file_ << entry.dump() + "\n" << std::flush;
  if (!file_) throw Error(with_errno("cannot write " + path_.string()));
  last_step_ = step;
}

}  // namespace dalle
