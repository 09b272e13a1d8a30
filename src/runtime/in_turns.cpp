#include "runtime/in_turns.hpp"

#include <algorithm>
#include <string>

namespace dalle {

void in_turns(const Context& context, std::string_view label, int64_t total, int64_t batch,
              const std::function<void(comm::Range, MessageWriter&)>& work,
              const std::function<void(MessageReader&)>& collect) {
  const comm::World& world = context.world;
  if (!label.empty()) context.console.start_progress(label, total);
  for (int64_t done = 0; done < total;) {
    const int64_t first = done + world.rank() * batch;
    MessageWriter message;
    world.run_or_fail_all([&] {
      if (first < total) work({first, std::min(batch, total - first)}, message);
    });
    for (const std::string& bytes : world.all_gather(message.bytes())) {
      for (MessageReader reader(bytes); !reader.empty();) collect(reader);
    }
    done = std::min(done + world.size() * batch, total);
    if (!label.empty()) context.console.progress(done);
  }
  if (!label.empty()) context.console.finish_progress();
}

}  // namespace dalle
