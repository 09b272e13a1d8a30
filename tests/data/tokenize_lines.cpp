// Usage: tokenize_lines TOKENIZER. For compare_tokenizers.py: reads captions that each end in byte FF, which
// UTF-8 never holds. Writes the size of the vocabulary, then for each caption a line of ids, the decoded text
// and byte FF.

#include <iostream>

#include "data/text/text_tokenizer.hpp"
#include "io/fs/file.hpp"

int main(int count, char** arguments) try {
  if (count != 2) throw std::runtime_error("usage: tokenize_lines TOKENIZER");
  const auto read = dalle::data::load_tokenizer(dalle::io::read_file(arguments[1]), arguments[1]);
  const auto stored = dalle::data::load_tokenizer(read->serialize());
  std::cout << stored->vocabulary_size() << '\xFF';
  for (std::string caption; std::getline(std::cin, caption, '\xFF');) {
    const std::vector<std::int32_t> ids = stored->encode(caption);
    for (const std::int32_t id : ids) std::cout << id << ' ';
    std::cout << '\n' << stored->decode(ids) << '\xFF';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
