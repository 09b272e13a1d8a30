#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/fs/job_lock.hpp"
#include "runtime/console.hpp"

namespace dalle::encoding {

/// How a recipe, and so a journal, begins.
constexpr const char* kRecipeStart = "the program's method";

/// The names of a token file and of the files beside it.
struct OutputNames {
  /// Ends the name of a file until it is whole.
  static constexpr const char* kWriting = ".writing";

  static std::filesystem::path writing(const std::filesystem::path& path) { return path.string() + kWriting; }

  std::filesystem::path tokens;

  std::filesystem::path journal() const { return tokens.string() + ".partial"; }
  std::filesystem::path lock() const { return tokens.string() + ".lock"; }
  std::filesystem::path stop_file() const { return tokens.string() + ".STOP"; }
  std::filesystem::path skipped() const {
    return std::filesystem::path(tokens).replace_extension(".skipped.tsv");
  }
  std::filesystem::path sheet() const {
    return std::filesystem::path(tokens).replace_extension(".sheet.png");
  }
};

/// Renames the files that encoding would write over on its way, unless an earlier job left them.
void keep_users_work_files(const OutputNames& names, Console& console);

/// One job's hold on an output. Folders that it had to make go with it, if nothing was left in them.
class OutputClaim {
 public:
  /// Throws InputError if the output cannot be written, or another job has it.
  OutputClaim(const OutputNames& names, Console& console);

 private:
  struct NewFolders {
    std::vector<std::filesystem::path> deepest_first;
    ~NewFolders();
  };

  NewFolders folders_;
  std::optional<io::JobLock> lock_;
};

}  // namespace dalle::encoding
