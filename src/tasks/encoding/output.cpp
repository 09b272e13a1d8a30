#include "tasks/encoding/output.hpp"

#include "base/error.hpp"
#include "io/file.hpp"
#include "io/file_system.hpp"
#include "io/token_file.hpp"

namespace dalle::tasks::encoding {

namespace fs = std::filesystem;

std::string earlier_recipe(const fs::path& path) {
  if (!path.has_filename() || io::is_folder(path))
    throw InputError("output: " + path.string() +
                     " is a folder, but encode writes one file, such as tokens.h5");
  if (!io::path_exists(path)) return "";
  try {
    return io::TokenFile(path).format().recipe;
  } catch (const NewerFormatError&) {
    throw;
  } catch (const InputError& error) {
    throw InputError("output: " + path.string() + " would be lost, and is not a token file (" + error.what() +
                     ")");
  }
}

OutputClaim::OutputClaim(const OutputNames& names, Console& console) {
  for (fs::path folder = names.tokens.parent_path();
       folder.has_relative_path() && !io::link_status_of(folder).exists(); folder = folder.parent_path()) {
    folders_.deepest_first.push_back(folder);
  }
  try {
    if (names.tokens.has_parent_path()) io::create_folder(names.tokens.parent_path());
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

}  // namespace dalle::tasks::encoding
