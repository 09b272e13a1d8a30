#include "train/run_record.hpp"

#include <iterator>
#include <string_view>

#include "io/fs/file.hpp"
#include "io/fs/file_system.hpp"
#include "io/fs/streams.hpp"

namespace dalle {
namespace {

constexpr std::string_view kHeader = "# Every setting in force in this run. dalle_hpc rewrites this file.\n";
constexpr std::string_view kHasSaved =
    "\n# This run has saved a checkpoint, and does not go on without one.\n";

bool record_tells_of_checkpoint(const io::RunFolder& folder) {
  return has_record(folder) && io::read_file(folder.input_file()).find(kHasSaved) != std::string::npos;
}

bool log_tells_of_checkpoint(const io::RunFolder& folder) {
  if (!io::is_file(folder.log_file())) return false;
  bool tells = false;
  io::for_each_line(folder.log_file(), [&](const std::string& line) {
    tells = tells || line.find("checkpoints/step_", line.find("Z saved ")) != std::string::npos;
  });
  return tells;
}

}  // namespace

bool has_record(const io::RunFolder& folder) {
  return io::is_file(folder.input_file()) &&
         io::read_start(folder.input_file(), std::ssize(kHeader)) == kHeader;
}

bool holds_a_run(const io::RunFolder& folder) {
  if (!folder.checkpoints().empty()) return true;
  return has_record(folder) &&
         (io::path_exists(folder.metrics_file()) || io::path_exists(folder.log_file()) ||
          io::link_status_of(folder.checkpoints_folder()).exists());
}

void write_record(const io::RunFolder& folder, const std::string& text) {
  const std::string_view note = folder.checkpoints().empty() ? "" : kHasSaved;
  io::replace_file(folder.input_file(), std::string(kHeader).append(text).append(note));
}

void note_checkpoint_in_record(const io::RunFolder& folder) {
  if (has_record(folder) && !record_tells_of_checkpoint(folder))
    io::replace_file(folder.input_file(), io::read_file(folder.input_file()).append(kHasSaved));
}

bool has_saved_a_checkpoint(const io::RunFolder& folder) {
  return (holds_a_run(folder) && record_tells_of_checkpoint(folder)) ||
         ((has_record(folder) || io::path_exists(folder.metrics_file())) && log_tells_of_checkpoint(folder));
}

}  // namespace dalle
