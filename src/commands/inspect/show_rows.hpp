#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "runtime/context.hpp"

namespace dalle {

struct ShowRowsOptions {
  std::filesystem::path path;
  std::string rows;                            ///< "7", or "0:16" with the end left out as in Python.
  std::optional<std::filesystem::path> sheet;  ///< By default rows.png, or a free name like it.
  std::optional<std::filesystem::path> vae;    ///< By default the one that the file names.
  std::optional<std::filesystem::path> vae_config;
};

/// Prints rows of a token file with their keys and captions, and draws them on a contact sheet. Collective.
void show_rows(const Context& context, const ShowRowsOptions& options);

}  // namespace dalle
