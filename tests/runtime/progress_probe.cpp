// Shows a little progress on its real standard output, for the tests of where that output ends.
#include "tasks/console.hpp"

int main() {
  dalle::tasks::Console console(true);
  console.start_progress("step", 2);
  console.progress(2, {{"loss", "1.5"}});
  console.finish_progress();
}
