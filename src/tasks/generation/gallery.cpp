#include "tasks/generation/gallery.hpp"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.hpp"
#include "io/file.hpp"
#include "io/file_system.hpp"
#include "io/picture_file.hpp"
#include "io/streams.hpp"
#include "tasks/blame.hpp"

namespace dalle::tasks {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLongestSlug = 40;
constexpr std::size_t kNumberWidth = 5;
constexpr int64_t kSheetPrompts = 64;
constexpr int64_t kSheetPictures = 120;
constexpr int64_t kLeastSheetPicturesPerPrompt = 8;

/// "00012_a_red_bird.png": only ASCII letters and digits of the prompt reach the name.
std::string file_name(int64_t number, const std::string& prompt) {
  std::string slug = "_";
  for (const char byte : prompt) {
    const char lower = byte >= 'A' && byte <= 'Z' ? static_cast<char>(byte - 'A' + 'a') : byte;
    const bool kept = (lower >= 'a' && lower <= 'z') || (lower >= '0' && lower <= '9');
    if (slug.size() <= kLongestSlug && (kept || slug.back() != '_')) slug += kept ? lower : '_';
  }
  if (slug.back() == '_') slug.pop_back();
  return io::zero_padded(number, kNumberWidth) + slug + ".png";
}

}  // namespace

Gallery::Gallery(Options options, std::span<const Prompt> prompts)
    : options_(std::move(options)), prompts_(prompts) {}

void Gallery::open() {
  blaming("output", [&] { io::create_folder(options_.folder); });
  for (const fs::path& entry : io::list_folder(options_.folder)) {
    const std::string name = entry.filename();
    int32_t number = -1;
    std::from_chars(name.data(), name.data() + name.size(), number);
    if (name.ends_with(".png")) next_number_ = std::max(next_number_, int64_t{number} + 1);
  }
  blaming("output", [&] { list_ = io::open_to_write(options_.folder / "images.jsonl", std::ios::app); });
}

void Gallery::add(DrawnPicture drawn) {
  if (!list_.is_open()) open();
  const int64_t index = added_ % options_.drawn_per_prompt;
  Entry entry{added_++ / options_.drawn_per_prompt, index, std::move(drawn)};
  if (!entry.drawn.score) return write(std::move(entry), index);

  const auto worse = std::ranges::upper_bound(best_, *entry.drawn.score, std::greater(),
                                              [](const Entry& other) { return *other.drawn.score; });
  best_.insert(worse, std::move(entry));
  if (std::ssize(best_) > options_.kept_per_prompt) best_.pop_back();
  if (index + 1 < options_.drawn_per_prompt) return;
  for (int64_t place = 0; place < std::ssize(best_); ++place) write(std::move(best_[place]), place);
  best_.clear();
}

// The file is created here, since another job may be writing to the same folder.
std::string Gallery::claim_name(const std::string& caption) {
  while (true) {
    std::string name = file_name(next_number_++, caption);
    const fs::path path = options_.folder / name;
    std::FILE* const file = std::fopen(path.c_str(), "wx");
    if (file != nullptr && std::fclose(file) == 0) return name;
    if (errno != EEXIST) throw Error(with_errno("cannot write " + path.string()));
  }
}

void Gallery::write(Entry entry, int64_t place) {
  const Prompt& prompt = prompts_[entry.prompt];
  const std::string file = claim_name(prompt.caption());
  io::write_png(options_.folder / file, entry.drawn.picture);
  nlohmann::ordered_json line{
      {"file", file}, {"prompt", prompt.text}, {"seed", options_.seed}, {"index", entry.index}};
  if (prompt.completed) line["completed_prompt"] = *prompt.completed;
  if (entry.drawn.score) line["clip_score"] = *entry.drawn.score;
  line["image_tokens"] = entry.drawn.codes;
  list_ << line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n' << std::flush;
  if (!list_) throw Error(with_errno("cannot write " + (options_.folder / "images.jsonl").string()));

  if (entry.prompt >= kSheetPrompts ||
      place >= std::max(kSheetPictures / std::ssize(prompts_), kLeastSheetPicturesPerPrompt))
    return;
  if (place == 0) sheet_.push_back({prompt.caption()});
  sheet_.back().pictures.push_back(std::move(entry.drawn.picture));
}

fs::path Gallery::finish() {
  fs::path sheet = options_.folder / "sheet.png";
  if (io::path_exists(sheet)) io::rename_durably(sheet, io::unused_name(sheet));
  io::write_png(sheet, io::contact_sheet(sheet_));
  return sheet;
}

}  // namespace dalle::tasks
