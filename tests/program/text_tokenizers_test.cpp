#include "data/text/text_tokenizer.hpp"
#include "io/tokens/token_file.hpp"
#include "program.hpp"

namespace dalle::test {
namespace {

std::string fixture(const std::string& name) { return std::string(FIXTURES) + "/" + name; }

class TextTokenizers : public Program {
 protected:
  void expect_refusal(int ranks, const std::string& input, const Words& overrides,
                      const std::string& words) const {
    const Outcome outcome = attempt(ranks, input, overrides);
    EXPECT_EQ(outcome.code, 2) << outcome.output;
    EXPECT_EQ(occurrences(outcome.output, words), 1) << outcome.output;
  }
};

TEST_F(TextTokenizers, TheOneInUseTravelsAndAnotherOfEqualSizeIsRefused) {
  folder_.write("one.txt", "#version: 0.2\nd a\nr k</w>\n");
  folder_.write("windows.txt", "\uFEFF#version: 0.2\r\nd a\r\nr k</w>\r\n");
  folder_.write("other.txt", "#version: 0.2\nb r\nr k</w>\n");
  write_pictures(20);
  succeed(0, "vae.toml", {"train.steps=1"});
  succeed(3, "encode.toml", {"text.tokenizer=one.txt"});
  const io::TokenFormat format = io::TokenFile(folder_ / "encoded.h5").format();
  EXPECT_EQ(format.num_text_tokens, 516);
  EXPECT_EQ(data::load_tokenizer(format.text_tokenizer)->encode("Dark"),
            (std::vector<std::int32_t>{512, 513}));

  succeed(0, "dalle.toml", {"data.tokens=encoded.h5", "train.steps=1"});
  succeed(0, "generate.toml");
  succeed(0, "generate.toml", {"output=again", "text.tokenizer=windows.txt"});
  expect_refusal(0, "generate.toml", {"output=no", "text.tokenizer=other.txt"}, "is not the tokenizer");
  succeed(0, "encode.toml", {"output=other.h5", "text.tokenizer=other.txt"});
  expect_refusal(0, "dalle.toml", {"output=no", "data.tokens=other.h5", "train.init_from=run"},
                 "another text vocabulary");
}

TEST_F(TextTokenizers, AModelFromDallePytorchSaysWhereTheMergesLieAndTakesANamedTokenizer) {
  const std::string merges =
      folder_.write("env/lib/python3.9/site-packages/dalle_pytorch/data/bpe_simple_vocab_16e6.txt", "");
  environment_.push_back("VIRTUAL_ENV=" + (folder_ / "env").string());
  const std::string model = fixture("foreign/dalle_rotary.pt");
  const std::string before = listing();
  expect_refusal(3, "generate.toml", {"generate.model=" + model}, merges);
  expect_refusal(0, "generate.toml", {"generate.model=" + model, "text.tokenizer=" + model}, merges);
  expect_refusal(0, "generate.toml",
                 {"generate.model=" + model, "text.tokenizer=" + fixture("tokenizers/bert.json")},
                 "has room for 11");
  EXPECT_EQ(listing(), before);

  folder_.write("tiny.model", "3 1\n9601 4\n100 5\n98 6\n4 5 7\n1 0 2 3\n");
  const std::string output =
      succeed(0, "generate.toml", {"generate.model=" + model, "text.tokenizer=tiny.model"});
  EXPECT_EQ(occurrences(output, "tiny.model has 8 ids"), 1) << output;
  EXPECT_EQ(run(0, {"export", model, "one.safetensors", "--tokenizer", "tiny.model"}).code, 0);
  succeed(0, "generate.toml", {"output=again", "generate.model=" + model, "text.tokenizer=one.safetensors"});
  EXPECT_EQ(listed_pictures("again").at(0).image_tokens, listed_pictures("drawn").at(0).image_tokens);
}

}  // namespace
}  // namespace dalle::test
