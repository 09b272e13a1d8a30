#include "data/picture_feed.hpp"

#include <gtest/gtest.h>

#include <thread>

#include "data/picture_loader.hpp"
#include "kernels/device_under_test.hpp"
#include "kernels/host/host_device.hpp"
#include "nn/pixels.hpp"
#include "support/expect_error.hpp"

namespace dalle {
namespace {

constexpr io::PictureShape kShape{2, 1};

class Feed : public testing::Test {
 protected:
  Feed() {
    if (device_->description().starts_with("CPU")) return;
    host_ = make_host_device({.pin = std::bind_front(&Device::pin, device_.get())});
    device_->set_host(*host_);
  }

  /// Batch n has n % 4 pictures, whose values say which they are.
  static data::PictureBatch numbered(int64_t n) {
    data::PictureBatch batch;
    for (int64_t index = 0; index < n % 4; ++index)
      batch.pictures.push_back(io::Picture::filled(2, 2, 1, 4 * n + index));
    return batch;
  }

  std::unique_ptr<Device> device_ = test::make_device_under_test();
  std::unique_ptr<Device> host_;
};

// Nothing is downloaded before the end, so a simulated GPU runs as far behind the loader as it may.
TEST_F(Feed, EveryBatchArrivesWholeThoughItsBuffersAreUsedAgain) {
  constexpr int64_t kBatches = 40;
  const std::vector<float> zero{0};
  const std::vector<float> unit{1.0F / 255};
  std::vector<Tensor> results;
  {
    data::PictureFeed<data::PictureBatch> feed(*device_, {kShape, 3, kBatches, 2},
                                               [caller = std::this_thread::get_id()](int64_t n) {
                                                 EXPECT_NE(std::this_thread::get_id(), caller);
                                                 return numbered(n);
                                               });
    for (int64_t n = 0; n < kBatches; ++n) {
      const Tensor pixels = feed.next().pixels;
      EXPECT_EQ(pixels.type(), DType::uint8);
      // The loader gets ahead for some batches and not for others.
      if (n % 8 < 5) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      results.push_back(nn::normalize_pixels(*device_, pixels, {2, 1}, zero, unit));
    }
  }
  for (int64_t n = 0; n < kBatches; ++n) {
    const std::vector<float> values = device_->download<float>(results[n]);
    ASSERT_EQ(std::ssize(values), n % 4 * 4);
    for (int64_t index = 0; index < std::ssize(values); ++index) {
      const int64_t expected = 4 * n + index / 4;
      EXPECT_NEAR(values[index], expected, 1e-3) << "batch " << n;
    }
  }
}

TEST_F(Feed, AnErrorComesAtItsOwnBatch) {
  data::PictureFeed<data::PictureBatch> feed(*device_, {kShape, 3, 9}, [](int64_t n) {
    if (n == 2) throw InputError("a bad shard");
    return numbered(n);
  });
  feed.next();
  EXPECT_EQ(device_->download<std::uint8_t>(feed.next().pixels), std::vector<std::uint8_t>(4, 4));
  EXPECT_TRUE(test::throws([&] { feed.next(); }, {"a bad shard"}));
}

}  // namespace
}  // namespace dalle
