#include "config/sections/sections.hpp"

namespace dalle::config::sections {

// clang-format off
void add_general(std::vector<Setting>& settings) {
  const Group add{settings, kAll, OnResume::freely};
  const Group per_job{settings, kAll, OnResume::freely, true};
  add("task", text, "What to run.")
      .one_of({"train_vae", "encode", "train_dalle", "train_clip", "generate", "evaluate"}).required(kAll, R"("train_dalle")")
      .on_resume(OnResume::never);
  per_job("output", path, "The folder to write; for encode, the .h5 file. Training continues from a checkpoint there.")
      .required(kAll, R"("runs/birds")");
  per_job("overwrite", flag, kEncode, "Replace a token file that was made from other data; also --overwrite.")
      .fallback(false);
  per_job("deepspeed_config", path, kTraining, "A DeepSpeed JSON file, whose keys beat the input file's.").unset("none");
  add("seed", integer, "Fixes initial weights, sample order, dropout and sampling.")
      .fallback(1).within(0, std::numeric_limits<double>::infinity()).on_resume(OnResume::with_allow_changes);
  per_job("device", text, "Where to compute. auto takes a GPU when there is one.")
      .fallback("auto").one_of({"auto", "cuda", "cpu"});
  per_job("threads", integer, "CPU threads for each rank.").unset("the rank's share of the cores").within(1, 4096);
  per_job("stall_seconds", real, "A longer wait on the GPU or on other ranks ends the job.").fallback(1800).positive(1e9);
}
// clang-format on

}  // namespace dalle::config::sections
