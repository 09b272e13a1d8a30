#include "commands/inspect/inspect.hpp"

#include <gtest/gtest.h>

#include "io/checkpoint/run_folder.hpp"
#include "stored_files.hpp"
#include "support/expect_error.hpp"
#include "support/scratch_folder.hpp"

namespace dalle {
namespace {

using test::mentions;
using test::throws;

TEST(Inspect, DescribesATokenFileAndVerifiesItsIds) {
  const test::ScratchFolder scratch;
  const std::filesystem::path path = scratch / "birds.h5";
  io::TokenFormat format = test::token_format();
  format.vae_path = "\x1b[2J\xff";
  test::write_token_file(path, format, 0, 5, 2);
  EXPECT_TRUE(mentions(inspect(path, true, true),
                       {R"("type": "token_file")", R"("samples": 5)", R"("captions": 10)",
                        R"("num_image_tokens": 5000)", R"("verified": true)", "\"\\u001b[2J\uFFFD\""}));
  test::edit_value(path, "text_tokens", 9 * 4, 6000);
  EXPECT_TRUE(
      mentions(inspect(path, false, false), {"[2,3]\n", "gulls/0.jpg\n", "möwe 0\n", "\\u001B[2J\\xFF\n"}));
  EXPECT_TRUE(throws([&] { inspect(path, true, false); }, {"birds.h5: /text_tokens row 9"}));
  EXPECT_TRUE(throws([&] { inspect(scratch / "absent", false, false); }, {"absent", "No such file"}));
}

TEST(Inspect, DescribesARunAndVerifiesEveryCheckpointWithItsVae) {
  const test::ScratchFolder scratch;
  const io::RunFolder run(scratch.path());
  for (const std::int64_t step : {10, 20}) {
    const std::filesystem::path folder = run.begin_save(step);
    test::save_checkpoint(
        folder,
        {{{"model/head", {3, 4}}, {"model/pos", {5}}, {"optimizer/exp_avg/head", {3, 4}}},
         {{"step", step}, {"kind", "dalle"}, {"config", "[model]\ndim = 4\n"}, {"loss_scale", 0.5}}},
        3);
    test::save_checkpoint(folder / "vae", {{{"model/codebook", {7}}}, {{"kind", "vae"}}}, 1);
    run.publish(step);
  }
  EXPECT_TRUE(mentions(inspect(run.root(), true, true),
                       {R"("type": "run_folder")", R"("step": 20)", R"("parameters": 12)", R"("shards": 3)",
                        R"("loss_scale": 0.5)", R"("kind": "vae")"}));
  EXPECT_TRUE(mentions(inspect(run.root(), false, false),
                       {"[20,10]\n", "config\n  | [model]\n  | dim = 4\n", "model/head  [3,4]\n"}));

  const std::filesystem::path older = run.checkpoint_folder(10);
  test::flip_byte(io::shard_path(older / "vae", 0), 0);
  EXPECT_TRUE(
      mentions(inspect(older / "checkpoint.h5", false, true), {R"("type": "checkpoint")", R"("step": 10)"}));
  EXPECT_TRUE(throws([&] { inspect(run.root(), true, false); },
                     {"step_00000010/vae/shard_00000.h5", "model/codebook"}));
  EXPECT_TRUE(throws([&] { inspect(io::shard_path(older, 1), false, false); },
                     {"shard_00001.h5 is one shard", "its folder"}));
}

}  // namespace
}  // namespace dalle
