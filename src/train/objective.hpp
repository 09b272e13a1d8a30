#pragma once

#include <functional>
#include <optional>

#include "compat/stored_model.hpp"
#include "io/image/contact_sheet.hpp"
#include "report/metrics_log.hpp"
#include "runtime/context.hpp"
#include "zero/engine.hpp"

namespace dalle::data {
class TextTokenizer;
}

namespace dalle {

class ImageTokenizer;
class TrainingData;

/// Cuts this rank's share of a batch into as many parts as the largest share needs. The last may be empty.
std::vector<comm::Range> micro_batches(const comm::World& world, int64_t batch_size,
                                       int64_t micro_batch_size);

/// Takes one global batch through the engine. Every rank makes the same number of passes, if need be with no
/// samples, so that all join every collective.
struct Passes {
  zero::Engine& engine;
  int64_t batch_size = 0;
  int64_t micro_batch_size = 0;
  nn::PassOptions options;

  /// This rank's samples of the batch.
  comm::Range own() const { return engine.world().share_of(batch_size); }
  /// Calls `forward` with each micro-batch's range within own().
  void run(const std::function<void(nn::Pass&, comm::Range)>& forward) const;
};

/// Sums on the device that one step adds to; the training loop adds them up over the ranks.
struct LossTotals {
  static constexpr int64_t kCount = 2;
  Tensor totals;  // fp64 [1, kCount]
  double loss_scale = 1;

  /// `weight` is what the total counts for in the loss.
  nn::LossTerm term(int64_t index, double weight) const {
    return {totals.flat_range(index, 1), static_cast<float>(weight * loss_scale)};
  }
};

/// The part of a model's training that one step needs.
class Objective {
 public:
  virtual ~Objective() = default;

  virtual nn::ParameterSet& parameters() = 0;
  /// Takes the next batch and adds its gradients to the engine's. `step` counts from 1.
  virtual void accumulate_gradients(int64_t step, const Passes& passes, const LossTotals& totals) = 0;
  virtual double loss(std::span<const double> totals, int64_t batch_size) const = 0;
  /// What else to log about the latest step. Collective.
  virtual std::vector<Metric> details(std::span<const double> totals, int64_t batch_size) = 0;
  /// This rank's samples of the latest step, for messages.
  virtual std::vector<std::string> sample_names() const = 0;
};

/// The batches still to come: this rank's samples of batch n are at positions
/// first_position + n * batch_size + own.first and on, for n below `steps`.
struct BatchPlan {
  int64_t first_position = 0;
  int64_t batch_size = 0;
  comm::Range own;
  int64_t steps = 0;

  int64_t position(int64_t n) const { return first_position + n * batch_size + own.first; }
};

/// All that the one training loop needs to know of a model and its data.
class Recipe : public Objective {
 public:
  virtual int64_t training_samples() const = 0;
  virtual const TrainingData& training_data() const = 0;
  /// Throws InputError if the model's ids mean something else than the data's.
  virtual void check_vocabularies(const StoredModel&) const {}

  /// What its checkpoints will carry, if anything.
  virtual const data::TextTokenizer* tokenizer() const { return nullptr; }
  virtual const ImageTokenizer* vae() const { return nullptr; }

  /// A forward pass on made-up samples, for a dry run.
  virtual void dry_run(nn::Pass& pass, int64_t samples, const LossTotals& totals) const = 0;
  /// What a step holds on each device beside its passes, whatever the micro-batch.
  virtual int64_t batch_bytes(int64_t /*batch_size*/, int /*ranks*/) const { return 0; }
  /// Loads the first samples, once they are known to fit and before anything is written. Collective.
  virtual void try_data() {}
  virtual void start_loading(const BatchPlan& plan) = 0;

  /// The next three are collective. Figures on the held-out samples, if there are any:
  virtual std::vector<Metric> validate(const Passes& passes) = 0;
  /// On rank 0, rows for a contact sheet; none if there can be no preview.
  virtual std::vector<io::SheetRow> preview(zero::Engine& engine) = 0;
  /// Adds what the model needs to be of use alone. `previous` is this job's last checkpoint, if any.
  virtual void complete_checkpoint(const std::filesystem::path& /*folder*/,
                                   const std::optional<std::filesystem::path>& /*previous*/,
                                   io::CheckpointContents& /*contents*/) {}
};

}  // namespace dalle
