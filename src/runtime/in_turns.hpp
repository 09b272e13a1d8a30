#pragma once

#include <functional>
#include <string_view>

#include "runtime/context.hpp"
#include "runtime/message.hpp"

namespace dalle {

/// Cuts `total` items into batches, which the ranks take in turn, and hands what `work` wrote about each to
/// `collect` on every rank, in order. The batches do not depend on the ranks. A `label` shows progress.
void in_turns(const Context& context, std::string_view label, int64_t total, int64_t batch,
              const std::function<void(comm::Range, MessageWriter&)>& work,
              const std::function<void(MessageReader&)>& collect);

}  // namespace dalle
