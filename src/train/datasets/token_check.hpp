#pragma once

#include <filesystem>
#include <string>

#include "data/tokens/token_dataset.hpp"
#include "io/tokens/row_checksum.hpp"
#include "runtime/context.hpp"

namespace dalle {

struct TokenCheck {
  /// For a checkpoint: each file's name, rows, stamp and checksum, as JSON.
  std::string marks;
  /// The first difference from the earlier marks, which names the file; empty if there is none.
  std::string change;
};

/// Marks each token file and compares it with `earlier`, unless that is empty. A file that has kept its size
/// and time is not read. Moving, splitting and recompressing files is no change. Collective.
TokenCheck check_token_files(const Context& context, const data::TokenDataset& tokens,
                             const std::string& earlier);

/// Reads all of one file. Collective.
io::RowsChecksum checksum_of_rows(const Context& context, const std::filesystem::path& file);

}  // namespace dalle
