#include "base/error.hpp"
#include "io/file.hpp"
#include "io/run_folder.hpp"
#include "tasks/blame.hpp"
#include "tasks/encoding/into_run.hpp"
#include "tasks/export.hpp"
#include "tasks/tasks.hpp"

namespace dalle::tasks {
namespace {

namespace fs = std::filesystem;

/// So that the end of a long run does not fail for what is plain at its start.
void check_export(const config::Settings& settings) {
  const fs::path file = settings.path("train.export");
  blaming("train.export", [&] { check_export_name(file); });
  if (file.extension() == ".pt" && settings.flag("model.qk_norm"))
    throw InputError(
        "train.export: DALLE-pytorch has nothing like model.qk_norm; name a .h5 or .safetensors");
}

void export_run(const Context& context, const config::Settings& settings, fs::file_time_type started) {
  const fs::path file = settings.path("train.export");
  const fs::path checkpoint = io::resolve_checkpoint(settings.path("output"));
  if (fs::exists(file)) {
    const fs::file_time_type saved = fs::last_write_time(checkpoint);
    if (saved < started && saved <= fs::last_write_time(file)) return;
    const fs::path kept = io::unused_name(file);
    io::link_or_copy(file, kept);
    context.console.notice("the earlier " + file.string() + " is kept as " + kept.string());
  }
  if (file.has_parent_path()) io::create_folder(file.parent_path());
  for (const std::string& line : export_model(checkpoint, file, {.overwrite = true}))
    context.console.info(line);
}

}  // namespace

void run(const Context& context, config::Settings settings) {
  const fs::file_time_type started = fs::file_time_type::clock::now();
  if (settings.has("train.export")) context.world.on_root([&] { check_export(settings); });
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
  if (settings.has("train.export")) context.world.on_root([&] { export_run(context, settings, started); });
}

}  // namespace dalle::tasks
