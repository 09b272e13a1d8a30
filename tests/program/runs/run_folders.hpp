#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "program/cluster/process.hpp"

namespace dalle::test {

/// The bytes of each file, and the target of each link, by path.
using Contents = std::map<std::string, std::string>;

/// Handles run folders as their users do.
class RunFolders : public InterruptedRun {
 protected:
  RunFolders() { wrapper_ = {}; }

  /// Of all below a folder, without following links.
  Contents contents(const std::string& below = ".") const {
    Contents found;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder_ / below)) {
      const std::string name = entry.path().lexically_normal().lexically_relative(folder_.path());
      if (entry.is_symlink()) {
        found[name] = "link to " + std::filesystem::read_symlink(entry).string();
      } else if (entry.is_regular_file()) {
        found[name] = file_bytes(entry);
      }
    }
    return found;
  }

  void shell(const std::string& commands) const { output_of({"sh", "-ec", commands}, folder_.path()); }

  /// Starts the next commands in a folder below the scratch folder, or with "." in that again.
  void work_in(const std::string& folder) {
    std::filesystem::create_directories(folder_ / folder);
    wrapper_ = {"env", "-C", folder};
  }

  std::string latest(const std::string& run_folder) const {
    std::error_code no_link;
    return std::filesystem::read_symlink(folder_ / run_folder / "checkpoints/latest", no_link);
  }
};

}  // namespace dalle::test
