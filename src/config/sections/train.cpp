#include "config/sections/sections.hpp"

namespace dalle::config::sections {

// clang-format off
void add_train(std::vector<Setting>& settings) {
  const Group add{settings, kTraining, OnResume::freely};
  const Group guarded{settings, kTraining, OnResume::with_allow_changes};
  const Group per_job{settings, kTraining, OnResume::freely, true};
  add("train.steps", integer, "Length of the run; replaces epochs.").unset("epochs decides").within(1, kMaxCount);
  add("train.epochs", integer, "Passes over the data.").fallback(20).within(1, 1e6);
  guarded("train.batch_size", integer, "Samples in a step, over all ranks. It need not divide by anything.")
      .fallback(4).fallback(8, kVae).fallback(128, kClip).within(1, kMaxBatch);
  per_job("train.micro_batch_size", integer, "Samples that a rank holds at once.")
      .unset("chosen to fit").within(1, kMaxBatch);
  per_job("train.gradient_accumulation_steps", integer, "Sets micro_batch_size so that a step takes this many passes.")
      .unset("micro_batch_size decides").within(1, kMaxBatch);
  add("train.precision", text, "Type of matrix operands. Master weights are always fp32.")
      .unset("fp32 on a CPU; on a GPU bf16, or fp16 where it has none").one_of({"fp32", "bf16", "fp16"});
  add("train.loss_scale", real, "fp16: a fixed loss scale.").unset("the scale follows the overflows").positive(1e18);
  add("train.initial_scale_power", integer, "fp16: the loss scale starts at 2 to this power.")
      .fallback(16).within(0, 64);
  add("train.loss_scale_window", integer, "fp16: the scale doubles after this many steps without overflow.")
      .fallback(1000).within(1, kMaxCount);
  add("train.hysteresis", integer, "fp16: overflows before the scale halves.").fallback(2).within(1, 1e6);
  add("train.consecutive_hysteresis", flag, "fp16: count only overflows in a row.").fallback(false);
  add("train.min_loss_scale", real, "fp16: the lowest scale. Overflow that lasts there stops the run.")
      .fallback(1).positive(1e18);
  add("train.max_skipped_steps", integer, "Without a dynamic loss scale, this many non-finite steps in a row stop the run.")
      .fallback(50).within(1, kMaxCount);
  guarded("train.clip_grad_norm", real, "Limit of the global gradient norm; 0 for none.")
      .fallback(0.5).fallback(0, kVae).within(0, 1e18);
  per_job("train.recompute", flag, "Recompute activations in the backward pass.").fallback(false);
  add("train.log_every", integer, "Steps between entries in the log and metrics.jsonl.")
      .fallback(10).within(1, kMaxCount);
  per_job("train.trace", flag, "Write a timeline of a few steps to trace.json, for Perfetto.").fallback(false);
  add("train.validate_every", integer, "Steps between held-out losses, and at the end; 0 for the end only.")
      .fallback(1000).within(0, kMaxCount);
  add("train.sample_every", integer, "Steps between previews; 0 for none.").fallback(1000).within(0, kMaxCount);
  add("train.sample_prompts", texts, kDalle, "Captions of the previews.").unset("captions from the data");
  add("train.init_from", path, "A run, checkpoint or model file whose weights and [model] to start from.")
      .unset("random weights");
  add("train.init_optimizer", flag, "With init_from, also take Adam's moments and count of updates from there.")
      .fallback(false);
  per_job("train.export", path, "A .h5, .safetensors or .pt file that gets the model when the run ends.").unset("none");
  per_job("train.allow_changes", flag, "Let a resumed run change its data, batch size or optimizer.").fallback(false);
  guarded("train.anneal_rate", real, kVae, "How fast the temperature falls, by DALLE-pytorch's rule; 0 keeps it.")
      .fallback(0).within(0, kMaxRate);
  guarded("train.temp_min", real, kVae, "The temperature that annealing stops at.").fallback(0.5).positive(kMaxRate);
}
// clang-format on

}  // namespace dalle::config::sections
