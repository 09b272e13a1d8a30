#include "io/run_folder.hpp"
#include "tasks/encoding/into_run.hpp"
#include "tasks/tasks.hpp"
#include "tasks/training/run_export.hpp"

namespace dalle::tasks {

void run(const Context& context, config::Settings settings) {
  if (settings.task() != config::Task::train_clip) check_run_export(context, settings, nullptr);
  switch (settings.task()) {
    case config::Task::encode:
      return encode(context, settings);
    case config::Task::generate:
      return generate(context, settings);
    case config::Task::evaluate:
      return evaluate(context, settings);
    case config::Task::train_vae:
      train_vae(context, settings);
      break;
    case config::Task::train_clip:
      train_clip(context, settings);
      break;
    case config::Task::train_dalle:
      if (!settings.has("data.tokens"))
        settings.set("data.tokens", encode_into_run(context, settings).string());
      train_dalle(context, settings);
      break;
  }
  if (settings.has("train.export"))
    export_run(context, settings, io::resolve_checkpoint(settings.path("output")));
}

}  // namespace dalle::tasks
