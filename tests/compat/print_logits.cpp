// print_logits MODEL TOKENS, for tests/compat/check_exported_pt.py.

#include <cstdio>
#include <exception>

#include "compat/stored_logits.hpp"

int main(int count, char** arguments) try {
  if (count != 3) return 2;
  for (const float logit : dalle::test::stored_logits(arguments[1], arguments[2]))
    std::printf("%.9g\n", logit);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
