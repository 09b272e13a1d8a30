#include "data/picture_feed.hpp"

#include <algorithm>
#include <string>

#include "base/error.hpp"
#include "data/parallel_for.hpp"

namespace dalle::data {
namespace {

constexpr int64_t kHeldOnDevice = 2;

int64_t pixel_rows(int64_t pictures, int64_t side) { return pictures * side * side; }

Tensor empty_pixels(Device& device, int64_t pictures, io::PictureShape shape) {
  return device.empty(DType::uint8, pixel_rows(pictures, shape.size), shape.channels);
}

Tensor place_of(const io::Picture& picture, const Tensor& pixels, int64_t index, io::PictureShape shape) {
  if (std::ssize(picture.pixels) != shape.elements()) {
    throw Error("a picture has " + std::to_string(picture.pixels.size()) + " values, not " +
                std::to_string(shape.elements()));
  }
  return pixels.row_range(pixel_rows(index, shape.size), pixel_rows(1, shape.size));
}

}  // namespace

PixelBuffers::PixelBuffers(Device& device, const FeedOptions& options)
    : device_(device), options_(options), copies_(kHeld) {
  for (int64_t batch = 0; batch < std::min(kHeld, options.batches); ++batch) {
    on_host_.push_back(empty_pixels(device.host(), options.batch_size, options.shape));
    if (&device.host() != &device && batch < kHeldOnDevice)
      on_device_.push_back(empty_pixels(device, options.batch_size, options.shape));
  }
}

// After a failure the host must not wait, since a copy may stand behind a collective that never ends. What
// that copy then reads no longer matters.
PixelBuffers::~PixelBuffers() {
  try {
    for (const Event copy : copies_) {
      device_.wait(Stream::compute, copy);
      if (std::uncaught_exceptions() == exceptions_at_start_) device_.await(copy);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device's next call reports its failure again.
  }
}

int64_t PixelBuffers::fill(int64_t batch, std::vector<io::Picture> pictures) const {
  parallel_for(std::ssize(pictures), options_.threads, [&](int64_t index) {
    const io::Picture picture = std::move(pictures[index]);
    std::ranges::copy(picture.pixels,
                      place_of(picture, on_host_[batch % kHeld], index, options_.shape).data<std::uint8_t>());
  });
  return std::ssize(pictures);
}

Tensor PixelBuffers::send(int64_t batch, int64_t pictures) {
  const int64_t rows = pixel_rows(pictures, options_.shape.size);
  Tensor loaded = on_host_[batch % kHeld].row_range(0, rows);
  if (on_device_.empty()) return loaded;
  Tensor pixels = on_device_[batch % kHeldOnDevice].row_range(0, rows);
  if (rows > 0) copies_[batch % kHeld] = device_.start_copy(Stream::to_device, loaded, pixels);
  return pixels;
}

void PixelBuffers::use(int64_t batch) {
  device_.wait(Stream::compute, copies_[batch % kHeld]);
  if (batch > 0) device_.await(std::exchange(copies_[(batch - 1) % kHeld], {}));
}

Tensor upload_pictures(Device& device, std::span<const io::Picture> pictures, io::PictureShape shape) {
  Tensor pixels = empty_pixels(device, std::ssize(pictures), shape);
  for (int64_t index = 0; index < std::ssize(pictures); ++index)
    device.copy_in(pictures[index].pixels.data(), place_of(pictures[index], pixels, index, shape));
  return pixels;
}

Tensor dry_run_pixels(nn::Pass& pass, int64_t pictures, int64_t side, int64_t channels) {
  const Tensor held = pass.device().empty(DType::uint8, pixel_rows(kHeldOnDevice * pictures, side), channels);
  pass.record({}, [held] {});
  return held.row_range(0, pixel_rows(pictures, side));
}

}  // namespace dalle::data
