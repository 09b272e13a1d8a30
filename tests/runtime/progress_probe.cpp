// Shows a little progress on its real standard output, for the tests of where that output ends.
#include "runtime/console.hpp"

int main() {
  dalle::Console console(true);
  console.start_progress("step", 2);
  console.progress(2, {{"loss", "1.5"}});
  console.finish_progress();
}
