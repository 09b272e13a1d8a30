#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "data/prefetcher.hpp"
#include "io/image/picture.hpp"
#include "nn/pass.hpp"

/// How pictures reach a device: as bytes, uint8 [pictures * size * size, channels].
namespace dalle::data {

struct FeedOptions {
  io::PictureShape shape;
  int64_t batch_size = 0;  // the most pictures in one batch
  int64_t batches = 0;
  int threads = 1;
};

/// A ring of batches in the host's memory. Beside a GPU it is pinned, and two more batches lie on the device.
class PixelBuffers {
 public:
  /// Batches that may be loaded before they are sent. The ring also holds one on its way and one in use.
  static constexpr int64_t kLoadedAhead = 2;
  static constexpr int64_t kHeld = kLoadedAhead + 2;
  /// With the batch that is being decoded.
  static constexpr int64_t kHeldOnHost = kHeld + 1;

  PixelBuffers(Device& device, const FeedOptions& options);
  ~PixelBuffers();
  PixelBuffers(const PixelBuffers&) = delete;
  PixelBuffers& operator=(const PixelBuffers&) = delete;

  /// On the loader's thread. Returns how many pictures the batch has.
  int64_t fill(int64_t batch, std::vector<io::Picture> pictures) const;
  /// Starts the copy, beside the operations that are queued after this call.
  Tensor send(int64_t batch, int64_t pictures);
  /// Makes later operations wait for this batch's copy, and frees the place of the batch before it.
  void use(int64_t batch);

 private:
  Device& device_;
  FeedOptions options_;
  std::vector<Tensor> on_host_;
  std::vector<Tensor> on_device_;  // none on a CPU
  std::vector<Event> copies_;      // for each place on the host
  int exceptions_at_start_ = std::uncaught_exceptions();
};

/// Loads batches on other threads and sends each to the device while the one before it is computed, so the
/// caller's thread touches no pixel. A Batch has the member `pictures`, which the feed empties.
template <class Batch>
class PictureFeed {
 public:
  struct Item {
    /// Valid for the operations that are queued before the next call of `next`.
    Tensor pixels;
    Batch batch;
  };

  PictureFeed(Device& device, const FeedOptions& options, std::function<Batch(int64_t)> load)
      : buffers_(device, options),
        loaded_(
            [this, load = std::move(load)](int64_t index) {
              Batch batch = load(index);
              const int64_t pictures = buffers_.fill(index, std::exchange(batch.pictures, {}));
              return Loaded{pictures, std::move(batch)};
            },
            0, options.batches, PixelBuffers::kLoadedAhead) {}

  Item next() {
    Item item = ahead_ ? *std::exchange(ahead_, std::nullopt) : send();
    buffers_.use(sent_ - 1);
    if (loaded_.is_ready()) ahead_ = send();
    return item;
  }

 private:
  struct Loaded {
    int64_t pictures;
    Batch batch;
  };

  Item send() {
    Loaded loaded = loaded_.next();
    return {buffers_.send(sent_++, loaded.pictures), std::move(loaded.batch)};
  }

  PixelBuffers buffers_;
  int64_t sent_ = 0;
  std::optional<Item> ahead_;
  Prefetcher<Loaded> loaded_;  // Last, so that its thread ends first.
};

/// For a few pictures that are at hand.
Tensor upload_pictures(Device& device, std::span<const io::Picture> pictures, io::PictureShape shape);

/// For a dry run: uninitialised pixels, with what a feed takes of the device held to the end of the pass.
Tensor dry_run_pixels(nn::Pass& pass, int64_t pictures, int64_t side, int64_t channels);

}  // namespace dalle::data
