#include "runtime/terminal.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "comm/launcher.hpp"

namespace dalle {
namespace {

constexpr int kUsualWidth = 80;

int width_of(int descriptor) {
  winsize size{};
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : kUsualWidth;
}

int width_of(const std::string& device) {
  const int descriptor = open(device.c_str(), O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return 0;
  const int width = width_of(descriptor);
  close(descriptor);
  return width;
}

/// What the standard output of the mpirun above this process is. Empty when mpirun is on another node.
std::string launcher_output() {
  const std::optional<comm::Mpirun> mpirun = comm::find_mpirun();
  if (!mpirun || mpirun->is_daemon) return "";
  std::error_code unreadable;
  return std::filesystem::read_symlink("/proc/" + std::to_string(mpirun->process) + "/fd/1", unreadable);
}

bool launcher_rewrites_output() {
  for (const char* name : {"OMPI_MCA_orte_tag_output", "OMPI_MCA_orte_timestamp_output",
                           "OMPI_MCA_orte_xml_output", "OMPI_MCA_orte_output_filename"}) {
    if (std::getenv(name) != nullptr) return true;
  }
  return false;
}

}  // namespace

std::function<int()> find_terminal_width() {
  const auto none = [] { return 0; };
  const char* kind = std::getenv("TERM");
  if (isatty(STDOUT_FILENO) == 0 || (kind != nullptr && std::string_view(kind) == "dumb")) return none;
  if (std::getenv("OMPI_COMM_WORLD_RANK") == nullptr) return [] { return width_of(STDOUT_FILENO); };

  // Open MPI gives each rank a pseudo-terminal, wherever its own output goes.
  const std::string device = launcher_output();
  if (launcher_rewrites_output() || !(device.starts_with("/dev/pts/") || device.starts_with("/dev/tty")))
    return none;
  return [device] { return width_of(device); };
}

}  // namespace dalle
