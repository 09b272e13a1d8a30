#include <algorithm>

#include "base/error.hpp"
#include "base/format.hpp"
#include "base/limits.hpp"
#include "commands/commands.hpp"
#include "compat/dalle_config.hpp"
#include "compat/model_formats.hpp"
#include "inference/image_writer.hpp"
#include "inference/scorer.hpp"
#include "io/checkpoint/run_folder.hpp"
#include "io/fs/file_system.hpp"
#include "io/image/picture_file.hpp"
#include "models/dalle/decoder.hpp"
#include "runtime/error_context.hpp"
#include "runtime/precision.hpp"
#include "runtime/room.hpp"
#include "store/find_tokenizer.hpp"
#include "store/find_vae.hpp"
#include "store/open_model.hpp"
#include "train/memory/device_fit.hpp"
#include "train/memory/limits.hpp"
#include "zero/checkpoint.hpp"

namespace dalle {
namespace {

/// Of the pixels that rank 0 gathers at once.
constexpr int64_t kBytesPerRound = int64_t{1} << 29;
/// DALLE-pytorch's share of a given picture's codes.
constexpr double kGivenShare = 0.4375;

void check_combinations(const config::Settings& settings) {
  const auto needs = [&](const std::string& key, const std::string& other) {
    if (settings.has(key) && !settings.has(other)) throw InputError(key + " needs " + other);
  };
  needs("generate.num_init_img_tokens", "generate.image");
  needs("generate.keep", "generate.clip");
  if (settings.has("generate.keep") &&
      settings.integer("generate.keep") > settings.integer("generate.num_images")) {
    throw InputError("generate.keep is " + std::to_string(settings.integer("generate.keep")) +
                     ", but generate.num_images draws only " +
                     std::to_string(settings.integer("generate.num_images")));
  }
}

/// DALLE-pytorch's training overwrites the file that it continues from, so job scripts go on naming it.
void point_out_newer_run(const Context& context, const std::filesystem::path& file) {
  context.world.on_root([&] {
    const auto run = run_in_place_of(file);
    if (!run || !io::is_file(file)) return;
    const auto saved = io::RunFolder(*run).checkpoints().front().folder;
    if (io::status_of(saved).modified > io::status_of(file).modified)
      context.console.notice("drawing with " + file.string() + ", though " + run->string() +
                             "/ holds a newer model");
  });
}

/// The first codes of generate.image. Collective.
std::vector<int32_t> given_codes(const Context& context, const config::Settings& settings,
                                 const PictureCodec& codec, int64_t length) {
  if (!settings.has("generate.image")) return {};
  const int64_t count = settings.has("generate.num_init_img_tokens")
                            ? settings.integer("generate.num_init_img_tokens")
                            : static_cast<int64_t>(kGivenShare * static_cast<double>(length));
  if (count >= length) {
    throw InputError("generate.num_init_img_tokens is " + std::to_string(count) + ", but must be below the " +
                     std::to_string(length) + " codes of a picture");
  }
  std::vector<int32_t> codes;
  context.world.on_root([&] {
    std::vector<io::Picture> given;
    with_error_context("generate.image", [&] {
      given.push_back(io::fit(io::read_picture(settings.path("generate.image")), codec.shape()));
    });
    codes = codec.encode(given);
    codes.resize(count);
  });
  return comm::concatenate<int32_t>(std::vector{context.world.broadcast(std::string(comm::to_bytes(codes)))});
}

models::SamplingOptions sampling_options(const Context& context, const config::Settings& settings,
                                         const models::DalleConfig& model, const PictureCodec& codec) {
  models::SamplingOptions options{settings.real("generate.temperature"), settings.integer("generate.top_k"),
                                  settings.real("generate.top_p"), settings.real("generate.cond_scale"),
                                  given_codes(context, settings, codec, model.layout.image_length())};
  if (settings.has("generate.filter_thres")) {
    const int64_t most = top_k_of_threshold(model, settings.real("generate.filter_thres"));
    options.top_k = options.top_k == 0 ? most : std::min(options.top_k, most);
  }
  if (options.cond_scale != 1 && model.null_cond_prob == 0) {
    context.console.notice(
        "generate.cond_scale works best on a model trained with model.null_cond_prob, and this one records "
        "none");
  }
  return options;
}

/// With its prompt, seed and index, enough to draw a picture again.
io::Attributes origin_of(const config::Settings& settings, const StoredModel& model) {
  io::Attributes origin{{"model", model.name()}, {"step", model.checkpoint.integer(stored::kStep)}};
  for (const std::string name : {"temperature", "top_p", "filter_thres", "cond_scale"}) {
    if (settings.has("generate." + name)) origin[name] = settings.real("generate." + name);
  }
  for (const std::string name : {"top_k", "num_init_img_tokens"}) {
    if (settings.has("generate." + name)) origin[name] = settings.integer("generate." + name);
  }
  for (const std::string name : {"precision", "image", "clip"}) {
    if (settings.has("generate." + name)) origin[name] = settings.text("generate." + name);
  }
  std::erase_if(origin, [&](const auto& field) { return settings.is_ruled_out("generate." + field.first); });
  return origin;
}

ImageWriter::Options writer_options(const Context& context, const config::Settings& settings,
                                    const StoredModel& model, const PictureCodec& codec) {
  const int64_t drawn = settings.integer("generate.num_images");
  const int64_t kept = settings.has("generate.keep") ? settings.integer("generate.keep") : drawn;
  if (settings.has("generate.clip")) {
    const std::string subject = "ranking with generate.keep = " + std::to_string(kept);
    limits::kRankedBytes.check(subject, kept * codec.shape().elements());
    require_room(context, subject, 0, kept * codec.shape().elements());
  }
  return {settings.path("output"), settings.integer("seed"), drawn, kept, origin_of(settings, model)};
}

/// Collective.
void go_on_from_earlier_pictures(const comm::World& world, const ImageWriter::Options& options,
                                 std::vector<Prompt>& prompts) {
  std::string bytes;
  world.on_root([&] { bytes = comm::to_bytes(ImageWriter::first_indices(options, prompts)); });
  const auto indices = comm::concatenate<int64_t>(std::vector{world.broadcast(bytes)});
  for (std::size_t at = 0; at < prompts.size(); ++at) prompts[at].first_index = indices[at];
}

/// Empty without generate.clip. Collective.
ImageGenerator::Scorer open_scorer(const Context& context, const config::Settings& settings,
                                   const data::TextTokenizer* tokenizer) {
  if (!settings.has("generate.clip")) return {};
  const auto clip =
      std::make_shared<const ClipScorer>(context, settings.path("generate.clip"), "generate.clip", tokenizer);
  return [clip](std::span<const std::string> captions, std::span<const io::Picture> pictures) {
    return clip->score(captions, pictures);
  };
}

/// Such a choice costs much time, which the user would not otherwise understand.
void point_out_placement(Console& console, const zero::EngineOptions& placement) {
  if (placement.stage == 0) return;
  const zero::Tier tier = placement.offload.weights;
  const std::string place = tier == zero::Tier::device ? "sharded over the ranks"
                            : tier == zero::Tier::host ? "in host memory"
                                                       : "in swap files";
  console.notice("whole weights do not fit, so they are " + place +
                 " and fetched for each code; a larger generate.batch_size shares that cost");
}

/// Beside its cache, a picture lies on the host as ids, as floats and in the copies that reach rank 0.
int64_t pictures_at_once(const Context& context, int64_t device_room, int64_t cache_bytes,
                         const models::DalleConfig& config, const PictureCodec& codec) {
  constexpr int64_t kBytesPerValue = 16;
  const int64_t on_host = kBytesPerValue * (codec.shape().elements() + 2 * config.layout.input_length());
  if (!context.backend.on_gpu) return device_room / (cache_bytes + on_host);
  return std::min(device_room / cache_bytes, real_limits(context, {}).host / on_host);
}

void draw_all(const ImageGenerator& generator, std::span<const Prompt> prompts,
              const ImageWriter::Options& options) {
  const Context& context = generator.context;
  const int64_t each = options.drawn_per_prompt;
  const int64_t total = each * std::ssize(prompts);
  const int64_t round = std::clamp<int64_t>(kBytesPerRound / generator.vae.codec().shape().elements(), 1,
                                            generator.batch_size * context.world.size());
  ImageWriter writer(options, prompts);
  context.console.start_progress("picture", total);
  for (int64_t done = 0; done < total;) {
    std::vector<PictureRequest> requests;
    for (int64_t next = done; next < std::min(done + round, total); ++next) {
      const Prompt& prompt = prompts[next / each];
      const rng::Key prompt_key = rng::derive(rng::derive(options.seed, "sampling"), prompt.text);
      requests.push_back(prompt.request(generator.model.config().layout.text_length,
                                        rng::derive(prompt_key, prompt.first_index + next % each)));
    }
    std::vector<DrawnPicture> drawn = generator.draw(requests);
    context.world.on_root([&] {
      for (DrawnPicture& picture : drawn) writer.add(std::move(picture));
    });
    done += std::ssize(requests);
    context.console.progress(done);
  }
  context.console.finish_progress();
  context.world.on_root([&] {
    context.console.info("wrote " + format_count(options.kept_per_prompt * std::ssize(prompts)) +
                         " picture(s) and " + writer.finish(context.console).string());
  });
}

}  // namespace

void generate(const Context& context, const config::Settings& settings) {
  check_combinations(settings);
  std::vector<Prompt> prompts = read_prompts(context, settings);
  const StoredModel trained =
      open_model(context, settings.path("generate.model"), "generate.model", config::Task::train_dalle);
  point_out_newer_run(context, settings.path("generate.model"));
  const io::CheckpointReader& checkpoint = trained.checkpoint;
  models::Dalle model(dalle_config(trained.settings));
  const models::DalleConfig& config = model.config();
  try_attention(context, config.transformer.dim_head);

  const auto tokenizer = find_tokenizer(
      context, settings,
      checkpoint.has_text(stored::kTextTokenizer) ? checkpoint.text(stored::kTextTokenizer) : "",
      trained.name(), config.num_text_tokens);
  const bool completes = settings.flag("generate.complete_prompts");
  if (completes || std::ranges::any_of(prompts, [](const Prompt& prompt) { return !prompt.text.empty(); }))
    check_foreign_vocabulary(trained, tokenizer.get(), settings.has("text.tokenizer"));
  if (trained.is_foreign() && tokenizer && tokenizer->vocabulary_size() != config.num_text_tokens) {
    context.console.warning("the text tokenizer has " + format_count(tokenizer->vocabulary_size()) +
                            " ids and " + trained.name() + " has " + format_count(config.num_text_tokens) +
                            ", so it is probably not the one that the model was trained with");
  }
  encode_prompts(context.console, tokenizer.get(), config.layout.text_length, prompts);
  if (completes && !tokenizer) {
    throw InputError("generate.complete_prompts needs the model's text tokenizer; name it in text.tokenizer");
  }

  const auto vae =
      find_vae(context, settings, {.dalle = &config, .origin = trained.name(), .model = &trained});
  const models::SamplingOptions sampling = sampling_options(context, settings, config, vae->codec());
  const ImageWriter::Options writer = writer_options(context, settings, trained, vae->codec());
  go_on_from_earlier_pictures(context.world, writer, prompts);
  const ImageGenerator::Scorer score = open_scorer(context, settings, tokenizer.get());

  const DType precision = choose_precision(context, settings, "generate.precision");
  nn::ParameterSet& parameters = model.parameters().freeze();
  const int64_t picture_bytes = sampling.sequences() * decoding_bytes(config, precision);
  const zero::EngineOptions placement =
      frozen_placement(context, settings, parameters, precision, picture_bytes);
  if (!settings.has("zero.stage")) point_out_placement(context.console, placement);
  const int64_t room = spare_bytes(context) - frozen_device_bytes(context, parameters, placement);
  const int64_t batch =
      std::clamp<int64_t>(pictures_at_once(context, room, picture_bytes, config, vae->codec()), 1,
                          settings.integer("generate.batch_size"));
  zero::Engine engine(context.world, context.device(), context.collectives(), parameters, placement);
  for (const std::string& notice : engine.notices()) context.console.notice(notice);
  zero::load_state(engine, checkpoint, zero::Load::weights);
  const int64_t total = writer.drawn_per_prompt * std::ssize(prompts);
  vae->require_room_for(context, settings.has("generate.image") ? 1 : 0,
                        std::min(batch, ceil_div<int64_t>(total, context.world.size())));

  const ImageGenerator generator{
      context, model, engine, *vae, sampling, batch, placement.stage == 0 ? nullptr : &engine, score};
  if (completes) complete_prompts(generator, *tokenizer, writer.seed, prompts);
  draw_all(generator, prompts, writer);
}

}  // namespace dalle
