#include "tasks/encoding/into_run.hpp"

#include <functional>

#include "base/error.hpp"
#include "io/file_system.hpp"
#include "tasks/dalle_config.hpp"
#include "tasks/device_fit.hpp"
#include "tasks/encoding/encode.hpp"
#include "tasks/find_vae.hpp"
#include "tasks/format.hpp"
#include "tasks/plan/planned_model.hpp"
#include "tasks/training/training_settings.hpp"

namespace dalle::tasks {
namespace {

namespace fs = std::filesystem;

void set_unless_given(config::Settings& settings, const char* key, const config::Value& value) {
  if (!settings.given(key)) settings.set(key, value);
}

/// The ids must mean what they mean to the model.
void encode_as_for(const Context& context, const StoredModel& model, config::Settings& encoding) {
  const models::DalleConfig config = dalle_config(model.settings);
  const auto vae = find_vae(context, encoding, {.dalle = &config, .origin = model.name(), .model = &model});
  if (model.carries_vae()) set_unless_given(encoding, "vae.path", model.name());
  set_unless_given(encoding, "data.image_size", vae->shape().image_size);
  set_unless_given(encoding, "text.tokenizer", model.name());
  set_unless_given(encoding, "text.max_length", config.layout.text_length);
}

void check_vocabularies(const StoredModel& model, const io::TokenFormat& format) {
  const io::CheckpointReader& checkpoint = model.checkpoint;
  const int64_t ids = model.settings.integer("model.num_text_tokens");
  if (ids != format.num_text_tokens || (checkpoint.has_text(stored::kTextTokenizer) &&
                                        checkpoint.text(stored::kTextTokenizer) != format.text_tokenizer)) {
    throw InputError("text.tokenizer (" + format_count(format.num_text_tokens) +
                     " ids) is not the one that " + model.name() + " was trained with (" + format_count(ids) +
                     " ids)");
  }
  if (checkpoint.has_attribute(stored::kVaeFingerprint) &&
      checkpoint.string(stored::kVaeFingerprint) != format.vae_fingerprint) {
    throw InputError("the VAE " + format.vae_path + " is not the one that " + model.name() +
                     " was trained with");
  }
  const int64_t side = model.settings.integer("model.image_rows");
  if (side != format.grid_rows) {
    throw InputError("data.image_size gives " + std::to_string(format.grid_rows) + " rows of codes, but " +
                     model.name() + " has " + std::to_string(side));
  }
}

void check_training(const Context& context, config::Settings settings, const RunHistory& history,
                    const io::TokenFormat& format) {
  record_token_format(format, settings);
  if (const StoredModel* initial = history.initial()) check_vocabularies(*initial, format);
  if (const StoredModel* resumed = history.resumed()) {
    check_vocabularies(*resumed, format);
    history.check_changes(settings, resumed->checkpoint.string(stored::kDataFingerprint));
  }
  models::Dalle model(dalle_config(settings));
  try_attention(context, model.config().transformer);
  check_fit(context, settings, {&model.parameters(), std::bind_front(rehearse_dalle, model.config())});
}

}  // namespace

fs::path encode_into_run(const Context& context, config::Settings settings) {
  // Training prints these notices itself.
  Console silent(false);
  const Context quiet{context.world, context.backend, silent};
  const RunHistory history(quiet, settings);
  const StoredModel* resumed = history.resumed();

  fs::path tokens = settings.path("output") / "tokens.h5";
  config::Settings encoding = settings.for_task(config::Task::encode);
  encoding.set("output", tokens.string());
  // A resumed run no longer needs the model, VAE or tokenizer that it began from.
  if (const StoredModel* earlier = resumed != nullptr ? resumed : history.initial())
    encode_as_for(quiet, *earlier, encoding);
  if (is_encoded(context, encoding)) return tokens;
  if (resumed != nullptr && io::path_exists(tokens) && !settings.flag("train.allow_changes")) {
    throw InputError(
        "the pictures, captions, VAE or tokenizer differ from those that " + tokens.string() +
        " was made from. Set train.allow_changes = true to encode again and continue, set data.tokens "
        "to that file to continue with it, or choose another output");
  }
  encode(context, encoding, std::bind_front(check_training, std::cref(quiet), settings, std::cref(history)));
  return tokens;
}

}  // namespace dalle::tasks
