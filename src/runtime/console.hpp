#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dalle {

/// A named figure beside the progress bar: {"loss", "2.31"}. The name may be empty: {"", "120 samples/s"}.
struct Figure {
  std::string name;
  std::string value;
};

/// What a task says to its user. Control characters in any text are escaped. For one thread.
class Console {
 public:
  /// Where text goes, and what time it is.
  struct Outputs {
    std::ostream* out = nullptr;
    std::ostream* errors = nullptr;
    std::function<int()> columns;  ///< Of the terminal that `out` ends at, or 0 if it ends elsewhere.
    std::function<std::chrono::steady_clock::time_point()> now = std::chrono::steady_clock::now;
  };

  /// Standard output and error. With `speaks` false, as on ranks other than 0, every call does nothing.
  explicit Console(bool speaks);
  explicit Console(Outputs outputs);
  ~Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  /// One line each: to standard output, and to standard error after "notice: ", "warning: " or "error: ".
  void info(std::string_view text);
  void notice(std::string_view text);
  void warning(std::string_view text);
  void error(std::string_view text);

  /// Appends every line, with its time, to this file: those so far, and those to come.
  void attach_log(const std::filesystem::path& path);
  /// A line for that file alone, such as the error that ends the run.
  void log_only(std::string_view text);

  /// `label` is what is counted, such as "step". `done` is where a resumed run starts.
  void start_progress(std::string_view label, std::int64_t total, std::int64_t done = 0);
  /// Cheap enough for every step. A terminal shows one bar; a narrow one drops the last figures. Other
  /// outputs and the log get a plain line when `logged` is set, at the end, and after a long silence.
  void progress(std::int64_t done, const std::vector<Figure>& figures = {}, bool logged = false);
  /// Leaves the last state on the screen.
  void finish_progress();

 private:
  using Time = std::chrono::steady_clock::time_point;

  struct Progress {
    std::string label;
    std::int64_t total = 0;
    std::int64_t first = 0;
    std::int64_t done = 0;
    std::vector<Figure> figures;
    Time started;
    Time last_line;
    Time last_drawn;
    bool has_news = false;  ///< Since the last plain line.
  };

  void say(std::ostream* stream, std::string_view text);
  void write_log();
  std::vector<std::string> progress_parts() const;
  void write_progress_line();
  void draw_bar();
  void erase_bar();

  Outputs outputs_;
  bool on_terminal_ = false;
  bool bar_shown_ = false;
  std::optional<Progress> progress_;
  std::filesystem::path log_path_;
  std::ofstream log_;
  std::string unwritten_log_;
};

}  // namespace dalle
