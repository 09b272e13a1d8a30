// Times whole training steps of DALL-E or CLIP through the real engine, and prints one JSON object: for all
// steps against the floor, or with --turns for each.
//
//   [mpirun -n RANKS] build/bench/bench_step [--shape S] [--stage 1] [--precision fp32] [--steps 7]

#include <algorithm>

#include "machine.hpp"
#include "optim/adamw.hpp"
#include "program.hpp"
#include "runtime/precision.hpp"
#include "shapes.hpp"
#include "store/open_model.hpp"
#include "timing.hpp"
#include "train/stepper.hpp"
#include "workload.hpp"
#include "zero/checkpoint.hpp"

namespace dalle::bench {
namespace {

template <class Value>
std::optional<Value> given(const po::variables_map& options, const char* name) {
  return options.contains(name) ? std::optional(options[name].as<Value>()) : std::nullopt;
}

class Trainer {
 public:
  Trainer(const comm::World& world, const po::variables_map& options)
      : world_(world),
        backend_(open_backend(world, {})),
        workload_(make_workload({options["shape"].as<std::string>(), options["depth-factor"].as<int64_t>(),
                                 given<std::string>(options, "data")})),
        batch_(given<int64_t>(options, "batch").value_or(workload_.batch * world.size())),
        engine_(world, device(), *backend_.collectives, workload_.objective->parameters(),
                {.stage = options["stage"].as<int>(),
                 .precision = precision(options),
                 .optimizer = optim::adamw()}),
        stepper_(engine_, *workload_.objective,
                 {.batch_size = batch_,
                  .micro_batch_size = ceil_div<int64_t>(batch_, world.size()),
                  .clip_grad_norm = 0.5,
                  .schedule = {.learning_rate = 3e-4}}) {
    if (const auto weights = given<std::string>(options, "weights")) {
      zero::load_state(engine_, read_model(*weights).checkpoint, zero::Load::weights);
    } else {
      engine_.initialize(1);
    }
  }

  nlohmann::ordered_json step() {
    const int64_t sent_before = engine_.traffic().bytes_sent;
    StepResult result;
    const double seconds = seconds_for(device(), [&] {
      result = stepper_.step(++steps_, false);
      engine_.synchronize();
    });
    return {
        {"device", device().description()},
        {"precision", name_of(engine_.precision())},
        {"parameters", workload_.objective->parameters().count()},
        {"flops", flops()},
        {"seconds", world_.max(seconds)},
        {"loss", result.loss},
        {"skipped", result.skipped},
        {"bytes_sent", engine_.traffic().bytes_sent - sent_before},
        {"peak_memory_bytes", static_cast<int64_t>(world_.max(static_cast<double>(device().peak_bytes())))}};
  }

  /// Of all ranks.
  double flops() const { return workload_.flops_per_sample * static_cast<double>(batch_); }

  double measure_matrix_rate() const {
    return matrix_rate(device(), engine_.precision(),
                       std::min<int64_t>(8 * workload_.dim, backend_.on_gpu ? 8192 : 2048));
  }

 private:
  Device& device() const { return *backend_.device; }
  DType precision(const po::variables_map& options) const {
    const auto name = given<std::string>(options, "precision");
    return name ? precision_named(*name) : device().preferred_precision();
  }

  const comm::World& world_;
  Backend backend_;
  Workload workload_;
  int64_t batch_;
  zero::Engine engine_;
  Stepper stepper_;
  int64_t steps_ = 0;
};

nlohmann::ordered_json summarize(Trainer& trainer, Turns& turns, int ranks) {
  trainer.step();
  const nlohmann::ordered_json warm = trainer.step();
  // The limit is measured between the steps, because a machine's speed drifts.
  std::vector<double> seconds;
  double rate = 0;
  while (turns.next()) {
    seconds.push_back(trainer.step().at("seconds"));
    rate = std::max(rate, trainer.measure_matrix_rate());
  }
  std::ranges::sort(seconds);
  const double median = seconds[seconds.size() / 2];
  const double flops = trainer.flops() / ranks;
  return {{"device", warm.at("device")},          {"precision", warm.at("precision")},
          {"parameters", warm.at("parameters")},  {"gflop_per_rank", flops / 1e9},
          {"matrix_gflops", rate / 1e9},          {"step_seconds", median},
          {"fastest", seconds.front()},           {"slowest", seconds.back()},
          {"times_floor", median * rate / flops}, {"peak_memory_bytes", warm.at("peak_memory_bytes")}};
}

void measure(const comm::World& world, const po::variables_map& options) {
  Turns turns(world, options);
  Trainer trainer(world, options);
  if (!turns.paced()) return turns.report(summarize(trainer, turns, world.size()));
  while (turns.next()) turns.report(trainer.step());
}

}  // namespace
}  // namespace dalle::bench

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace dalle::bench;
  po::options_description known("Options");
  auto add = known.add_options();
  add("shape", po::value<std::string>()->default_value("S"), kShapeNames);
  add("stage", po::value<int>()->default_value(1), "ZeRO stage");
  add("precision", po::value<std::string>(), "fp32, bf16 or fp16; by default the device's");
  add("batch", po::value<int64_t>(), "over all ranks; by default the shape's on each");
  add("depth-factor", po::value<int64_t>()->default_value(1), "multiplies the shape's layers");
  add("weights", po::value<std::string>(), "a model of that shape to start from");
  add("data", po::value<std::string>(), "an HDF5 file with one batch; by default random samples");
  return run_program(argc, argv, known, measure);
}
