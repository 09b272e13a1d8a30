#include <algorithm>
#include <charconv>
#include <iostream>
#include <limits>

#include "base/error.hpp"
#include "data/parallel_for.hpp"
#include "fashion_mnist.hpp"
#include "io/fs/file.hpp"
#include "io/image/picture_file.hpp"

namespace dalle::fashion {
namespace {

constexpr std::string_view kUsage = R"(Usage: fashion_mnist_folder SOURCE OUT [TRAIN_COUNT [TEST_COUNT]]

Writes Fashion-MNIST into OUT/train and OUT/test as 32x32 grey PNG files with a caption file beside each.
SOURCE holds the four gzipped IDX files, as /usr/share/datasets/fashion-mnist does on Debian.
The counts keep only the first pictures. A second run rewrites only what differs.
)";

std::string captions_of(int label) {
  const std::string name(kLabels[label]);
  const std::string one = (name.starts_with('a') ? "an " : "a ") + name;
  return name + '\n' + one + "\na photo of " + one + '\n' + one + " on a black background\n";
}

io::Picture padded(const Pixels& pixels) {
  io::Picture picture = io::Picture::filled(kPaddedSide, kPaddedSide, 1);
  for (int y = 0; y < kSide; ++y) std::copy_n(&pixels[y * kSide], kSide, picture.at(kPadding, kPadding + y));
  return picture;
}

std::filesystem::path file_of(const std::filesystem::path& folder, std::int64_t index, const char* suffix) {
  std::string digits = std::to_string(index);
  if (digits.size() < 5) digits.insert(0, 5 - digits.size(), '0');
  return folder / (digits + suffix);
}

bool holds(const std::filesystem::path& path, const io::Picture& picture) {
  try {
    return std::filesystem::exists(path) && io::read_picture(path) == picture;
  } catch (const InputError&) {
    return false;  // Cut short by an interrupted run.
  }
}

void write_split(const Split& split, std::int64_t limit, const std::filesystem::path& folder) {
  io::create_folder(folder);
  const std::int64_t count = std::min(limit, std::ssize(split.pictures));
  data::parallel_for(std::ssize(split.pictures), thread_count(), [&](std::int64_t index) {
    const std::filesystem::path png = file_of(folder, index, ".png");
    const std::filesystem::path txt = file_of(folder, index, ".txt");
    if (index >= count) {  // An earlier run may have had a higher limit.
      std::filesystem::remove(png);
      std::filesystem::remove(txt);
      return;
    }
    const io::Picture picture = padded(split.pictures[index]);
    if (!holds(png, picture)) io::write_png(png, picture);
    const std::string captions = captions_of(split.labels[index]);
    if (!std::filesystem::exists(txt) || io::read_file(txt) != captions) {
      io::File(txt, io::File::Mode::kCreate).write_at(0, std::as_bytes(std::span(captions)));
    }
  });
  std::cout << folder.string() << ": " << count << " pictures with captions\n";
}

std::int64_t limit_at(std::span<const std::string> arguments, std::size_t position) {
  if (position >= arguments.size()) return std::numeric_limits<std::int64_t>::max();
  const std::string& text = arguments[position];
  std::int64_t limit = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), limit);
  if (error != std::errc() || *end != '\0' || limit < 0) throw InputError("\"" + text + "\" is not a count");
  return limit;
}

void write_folders(std::span<const std::string> arguments) {
  const std::int64_t train_limit = limit_at(arguments, 2);
  const std::int64_t test_limit = limit_at(arguments, 3);
  const Split train = read_split(arguments[0], "train");
  const Split test = read_split(arguments[0], "t10k");
  const std::filesystem::path out = arguments[1];
  write_split(train, train_limit, out / "train");
  write_split(test, test_limit, out / "test");
}

}  // namespace
}  // namespace dalle::fashion

int main(int argc, char** argv) {
  return dalle::fashion::run({dalle::fashion::kUsage, 2, 4, dalle::fashion::write_folders}, argc, argv);
}
