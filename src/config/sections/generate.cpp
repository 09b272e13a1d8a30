#include "config/sections/sections.hpp"

namespace dalle::config::sections {

// clang-format off
void add_generate(std::vector<Setting>& settings) {
  const Group add{settings, kGenerate, OnResume::freely};
  add("generate.model", path, "The trained DALL-E: a run folder, checkpoint or model file.")
      .required(kGenerate, R"("runs/dalle")");
  add("generate.prompts", texts, "What to draw.").unset("those of generate.prompts_file");
  add("generate.prompts_file", path, "A text file with a prompt on each line.");
  add("generate.complete_prompts", flag, "Let the model finish each prompt first.").fallback(false);
  add("generate.image", path, "A picture whose upper part every result starts from.");
  add("generate.num_init_img_tokens", integer, "Codes kept from generate.image, row by row.")
      .unset("7/16 of them").within(0, kMaxCount);
  add("generate.num_images", integer, "Pictures for each prompt.").fallback(4).within(1, 1e6);
  add("generate.batch_size", integer, "Pictures that a rank draws at once.").fallback(16).within(1, kMaxBatch);
  add("generate.precision", text, "Type of the transformer's matrix operands. The VAE decodes in fp32.")
      .fallback("fp32").one_of({"fp32", "bf16", "fp16"});
  add("generate.temperature", real, "Divides the logits; 0 picks the best token.").fallback(1).within(0, kMaxRate);
  add("generate.top_k", integer, "Draw among this many best tokens; 0 for all.").fallback(0).within(0, kMaxTokens);
  add("generate.top_p", real, "Draw among the best tokens that hold this much probability; 1 for all.")
      .fallback(1).positive(1);
  add("generate.filter_thres", real, "DALLE-pytorch's threshold: the share of all text and image tokens to rule out.")
      .unset("off").within(0, 1);
  add("generate.cond_scale", real, "Strength of classifier-free guidance; 1 for none.").fallback(1).within(-kMaxRate, kMaxRate);
  add("generate.clip", path, "A CLIP model that ranks the pictures.");
  add("generate.keep", integer, "Pictures to keep for each prompt, of those that generate.clip ranks best.")
      .unset("all").within(1, 1e6);
}
// clang-format on

}  // namespace dalle::config::sections
