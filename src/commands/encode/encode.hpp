#pragma once

#include <filesystem>
#include <functional>

#include "config/settings.hpp"
#include "io/tokens/token_file.hpp"
#include "runtime/context.hpp"

namespace dalle {

/// Calls `check` on every rank before the first picture is encoded. If it throws, nothing is written. The
/// sizes and times of the source's files go to `marks_file`, unless that is empty.
void encode(const Context& context, const config::Settings& settings,
            const std::function<void(const io::TokenFormat&)>& check,
            const std::filesystem::path& marks_file);

}  // namespace dalle
