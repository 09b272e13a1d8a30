#pragma once

#include "config/assignments.hpp"

namespace dalle::config {

/// What a DeepSpeed JSON file sets, with DeepSpeed's meanings. Keys that have no effect here are listed in
/// one of the `notes`. Throws InputError for an unknown key, or an unsupported one that would change results.
std::vector<Assignment> read_deepspeed_config(const InputFile& file, std::int64_t ranks,
                                              std::vector<std::string>& notes);

}  // namespace dalle::config
