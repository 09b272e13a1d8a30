#include "tasks/encoding/into_run.hpp"
#include "tasks/tasks.hpp"
#include "tasks/training/run_export.hpp"
#include "tasks/unused_keys.hpp"

namespace dalle::tasks {

void run(const Context& context, config::Settings settings) {
  // evaluate must first see what kind its model is.
  if (settings.task() != config::Task::evaluate) rule_out_unused_keys(context, settings);
  switch (settings.task()) {
    case config::Task::encode:
      return encode(context, settings);
    case config::Task::generate:
      return generate(context, settings);
    case config::Task::evaluate:
      return evaluate(context, settings);
    case config::Task::train_vae:
      return train_vae(context, settings);
    case config::Task::train_clip:
      return train_clip(context, settings);
    case config::Task::train_dalle:
      if (!settings.has("data.tokens")) {
        check_run_export(context, settings, nullptr);
        settings.set("data.tokens", encode_into_run(context, settings).string());
      }
      return train_dalle(context, settings);
  }
}

}  // namespace dalle::tasks
