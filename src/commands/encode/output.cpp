#include "commands/encode/output.hpp"

#include <string_view>

#include "base/error.hpp"
#include "io/fs/file.hpp"
#include "io/fs/file_system.hpp"

#include "runtime/keep_aside.hpp"

namespace dalle::encoding {

namespace fs = std::filesystem;

namespace {

/// Whether there is a file that is not empty, and lacks `mark` near its start.
bool is_users_file(const fs::path& path, std::string_view mark) {
  if (!io::is_file(path)) return false;
  const std::string start = io::read_up_to(io::File(path, io::File::Mode::kRead), 0, 64);
  return !start.empty() && start.find(mark) == std::string::npos;
}

}  // namespace

void keep_users_work_files(const OutputNames& names, Console& console) {
  if (is_users_file(names.journal(), kRecipeStart)) keep_aside(names.journal(), console);
  // A job writes these only while its journal is there.
  if (io::path_exists(names.journal())) return;
  for (const fs::path& path : {names.tokens, names.skipped(), names.sheet()}) {
    if (io::is_file(OutputNames::writing(path))) keep_aside(OutputNames::writing(path), console);
  }
}

OutputClaim::OutputClaim(const OutputNames& names, Console& console) {
  for (fs::path folder = names.tokens.parent_path();
       folder.has_relative_path() && !io::link_status_of(folder).exists(); folder = folder.parent_path()) {
    folders_.deepest_first.push_back(folder);
  }
  try {
    if (names.tokens.has_parent_path()) io::create_folder(names.tokens.parent_path());
    if (is_users_file(names.lock(), "process ")) keep_aside(names.lock(), console);
    lock_.emplace(names.lock(), names.tokens);
  } catch (const InputError&) {
    throw;
  } catch (const FileSystemError&) {
    throw;
  } catch (const Error& error) {
    throw InputError(std::string("output: ") + error.what());
  }
  if (!lock_->warning().empty()) console.warning(lock_->warning());
}

OutputClaim::NewFolders::~NewFolders() {
  std::error_code not_empty;
  for (const fs::path& folder : deepest_first) fs::remove(folder, not_empty);
}

}  // namespace dalle::encoding
