#include "tasks/encoding/output.hpp"

#include "base/error.hpp"
#include "io/file.hpp"
#include "io/token_file.hpp"

namespace dalle::tasks::encoding {

namespace fs = std::filesystem;

std::string earlier_recipe(const fs::path& path) {
  std::error_code ignored;
  if (!path.has_filename() || fs::is_directory(path, ignored))
    throw InputError("output: " + path.string() +
                     " is a folder, but encode writes one file, such as tokens.h5");
  if (!fs::exists(path, ignored)) return "";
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
  std::error_code ignored;
  for (fs::path folder = names.tokens.parent_path();
       folder.has_relative_path() && !fs::exists(fs::symlink_status(folder, ignored));
       folder = folder.parent_path()) {
    folders_.deepest_first.push_back(folder);
  }
  try {
    if (names.tokens.has_parent_path()) io::create_folder(names.tokens.parent_path());
    lock_.emplace(names.lock(), names.tokens);
  } catch (const InputError&) {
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
