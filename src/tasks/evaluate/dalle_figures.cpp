#include <algorithm>
#include <optional>

#include "base/error.hpp"
#include "data/token_dataset.hpp"
#include "models/dalle_decoder.hpp"
#include "tasks/clip/scorer.hpp"
#include "tasks/dalle_config.hpp"
#include "tasks/device_fit.hpp"
#include "tasks/evaluate/evaluation.hpp"
#include "tasks/find_tokenizer.hpp"
#include "tasks/find_vae.hpp"
#include "tasks/generation/painter.hpp"
#include "tasks/training/dalle_objective.hpp"
#include "zero/checkpoint.hpp"

namespace dalle::tasks {
namespace {

data::TokenDataset open_tokens(const Evaluation& evaluation, int64_t held_out) {
  data::TokenDatasetOptions options{.validation_samples = held_out,
                                    .seed = static_cast<std::uint64_t>(evaluation.settings.integer("seed")),
                                    .scan_at_start_ids = 0};
  for (const auto& path : evaluation.data_settings("data.tokens").paths("data.tokens"))
    options.files.push_back(path.string());
  std::optional<data::TokenDataset> tokens;
  evaluation.context.world.together([&] { tokens.emplace(options); });
  return std::move(*tokens);
}

/// Throws InputError if the ids mean something else than the model's.
void check_tokens(const data::TokenDataset& tokens, const StoredModel& model,
                  const models::DalleConfig& config) {
  const io::TokenFormat& format = tokens.format();
  const io::CheckpointReader& checkpoint = model.checkpoint;
  const auto require = [&](bool agrees, const char* what) {
    if (!agrees)
      throw InputError("data.tokens: " + tokens.files().front().string() + " has another " + what + " than " +
                       model.name());
  };
  require(format.grid_rows == config.layout.grid_rows && format.grid_columns == config.layout.grid_cols,
          "grid");
  require(format.num_image_tokens == config.num_image_tokens, "number of image codes");
  require(format.num_text_tokens <= config.num_text_tokens &&
              (format.text_tokenizer.empty() || !checkpoint.has_text(stored::kTextTokenizer) ||
               format.text_tokenizer == checkpoint.text(stored::kTextTokenizer)),
          "text vocabulary");
  require(format.vae_fingerprint.empty() || !checkpoint.has_attribute(stored::kVaeFingerprint) ||
              format.vae_fingerprint == checkpoint.string(stored::kVaeFingerprint),
          "VAE");
}

class DalleTest {
 public:
  explicit DalleTest(const Evaluation& evaluation)
      : context_(evaluation.context),
        settings_(evaluation.settings),
        tokens_(open_tokens(evaluation, evaluation.held_out(open_tokens(evaluation, 0).fingerprint()))),
        chosen_(evaluation.choose(tokens_.validation_samples() > 0 ? tokens_.validation_samples()
                                                                   : tokens_.training_samples())),
        model_(dalle_config(evaluation.model.settings)) {
    check_tokens(tokens_, evaluation.model, model_.config());
    try_attention(context_, model_.config().transformer);
    if (settings_.has("evaluate.clip")) open_judges(evaluation.model);

    const DType precision = choose_precision(context_, settings_, "evaluate.precision");
    nn::ParameterSet& parameters = model_.parameters().freeze();
    const int64_t sample_bytes = decoding_bytes(model_.config(), precision);
    const zero::EngineOptions placement =
        frozen_placement(context_, settings_, parameters, precision, sample_bytes);
    const int64_t room = spare_bytes(context_) - frozen_device_bytes(context_, parameters, placement);
    batch_ = std::clamp<int64_t>(room / (2 * sample_bytes), 1, settings_.integer("evaluate.batch_size"));
    sharded_ = placement.stage != 0;
    engine_ = std::make_unique<zero::Engine>(context_.world, context_.device(), context_.collectives(),
                                             parameters, placement);
    for (const std::string& notice : engine_->notices()) context_.console.notice(notice);
    zero::load_state(*engine_, evaluation.model.checkpoint, zero::Load::weights);
  }

  std::vector<Metric> run() {
    std::vector<Metric> figures = losses();
    if (!clip_) return figures;
    const int64_t count = std::min(settings_.integer("evaluate.num_images"), std::ssize(chosen_));
    figures.insert(figures.end(), {{"clip_score_samples", count}, {"clip_score", mean_clip_score(count)}});
    return figures;
  }

 private:
  void open_judges(const StoredModel& dalle) {
    const io::CheckpointReader& checkpoint = dalle.checkpoint;
    tokenizer_ =
        find_tokenizer(context_, settings_,
                       checkpoint.has_text(stored::kTextTokenizer) ? checkpoint.text(stored::kTextTokenizer)
                                                                   : tokens_.format().text_tokenizer,
                       dalle.name(), model_.config().num_text_tokens);
    check_foreign_vocabulary(dalle, tokenizer_.get(), settings_.has("text.tokenizer"));
    if (!tokenizer_)
      throw InputError(
          "evaluate.clip needs the captions as text; name the DALL-E's tokenizer in text.tokenizer");
    vae_ = find_vae(
        context_, settings_,
        {.dalle = &model_.config(), .origin = dalle.name(), .model = &dalle, .tokens = &tokens_.format()});
    clip_ = std::make_unique<ClipScorer>(context_, settings_.path("evaluate.clip"), "evaluate.clip",
                                         tokenizer_.get());
  }

  data::TokenBatch sample(int64_t index) const {
    const int64_t length = model_.config().layout.text_length;
    return tokens_.validation_samples() > 0 ? tokens_.validation_batch(chosen_[index], 1, length)
                                            : tokens_.training_batch(chosen_[index], 1, length);
  }

  std::vector<Metric> losses() {
    const int64_t total = std::ssize(chosen_);
    const LossTotals sums{context_.device().zeros(DType::fp64, 1, LossTotals::kCount)};
    context_.console.start_progress("sample", total);
    for (int64_t done = 0; done < total;) {
      const Passes passes{*engine_, std::min(batch_ * context_.world.size(), total - done), batch_};
      data::TokenBatch own;
      context_.world.together([&] {
        for (int64_t index = 0; index < passes.own().count; ++index) {
          const data::TokenBatch one = sample(done + passes.own().first + index);
          own.text.insert(own.text.end(), one.text.begin(), one.text.end());
          own.image.insert(own.image.end(), one.image.begin(), one.image.end());
        }
      });
      run_dalle(model_, own.text, own.image, passes, sums);
      engine_->settle();
      context_.console.progress(done += passes.batch_size);
    }
    context_.console.finish_progress();

    std::vector<double> totals = context_.device().download<double>(sums.totals);
    context_.world.sum(totals);
    std::vector<Metric> figures = dalle_loss_parts(model_, totals, total);
    figures.insert(figures.begin(), {{"samples", total}, {"loss", dalle_loss(model_, totals, total)}});
    return figures;
  }

  /// On rank 0.
  double mean_clip_score(int64_t count) {
    const Painter painter{context_,
                          model_,
                          *engine_,
                          *vae_,
                          {},
                          batch_,
                          sharded_ ? engine_.get() : nullptr,
                          [&](std::span<const std::string> captions, std::span<const io::Picture> pictures) {
                            return clip_->score(captions, pictures);
                          }};
    const rng::Key key = rng::derive(settings_.integer("seed"), "evaluation");
    double sum = 0;
    context_.console.start_progress("picture", count);
    for (int64_t done = 0; done < count;) {
      std::vector<PictureRequest> requests;
      context_.world.together([&] {
        for (int64_t next = done; next < std::min(done + batch_ * context_.world.size(), count); ++next) {
          const std::vector<int32_t> text = sample(next * std::ssize(chosen_) / count).text;
          requests.push_back({text, rng::derive(key, next), tokenizer_->decode(text)});
        }
      });
      for (const DrawnPicture& picture : painter.draw(requests)) sum += picture.score.value_or(0);
      context_.console.progress(done += std::ssize(requests));
    }
    context_.console.finish_progress();
    return sum / static_cast<double>(count);
  }

  const Context& context_;
  const config::Settings& settings_;
  data::TokenDataset tokens_;
  std::vector<int64_t> chosen_;
  models::Dalle model_;
  std::unique_ptr<data::TextTokenizer> tokenizer_;
  std::unique_ptr<ImageTokenizer> vae_;
  std::unique_ptr<ClipScorer> clip_;
  std::unique_ptr<zero::Engine> engine_;
  int64_t batch_ = 1;
  bool sharded_ = false;
};

}  // namespace

std::vector<Metric> evaluate_dalle(const Evaluation& evaluation) { return DalleTest(evaluation).run(); }

}  // namespace dalle::tasks
