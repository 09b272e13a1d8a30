// Times what it costs the main thread to get a batch of pictures ready for CLIP ViT-B/32.

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <vector>

#include "data/picture_feed.hpp"
#include "data/picture_loader.hpp"
#include "kernels/counting_device.hpp"
#include "kernels/host/host_device.hpp"
#include "nn/pixels.hpp"

namespace dalle::bench {
namespace {

constexpr int64_t kPictures = 512;
constexpr int64_t kBatches = 12;
constexpr io::PictureShape kShape{224, 3};

double thread_milliseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return 1e3 * static_cast<double>(time.tv_sec) + 1e-6 * static_cast<double>(time.tv_nsec);
}

double median_milliseconds(Device& device) {
  const std::vector<float> half{0.5F};
  data::PictureFeed<data::PictureBatch> feed(device, {kShape, kPictures, kBatches}, [](int64_t) {
    return data::PictureBatch{
        std::vector(kPictures, io::Picture::filled(kShape.size, kShape.size, kShape.channels))};
  });
  std::vector<double> times;
  for (int64_t batch = 0; batch < kBatches; ++batch) {
    const double start = thread_milliseconds();
    nn::normalize_pixels(device, feed.next().pixels, {kShape.size, kShape.channels, 32, 1, true}, half, half);
    times.push_back(thread_milliseconds() - start);
  }
  std::ranges::sort(times);
  return times[kBatches / 2];
}

}  // namespace
}  // namespace dalle::bench

int main() try {
  using namespace dalle;
  const auto host = make_host_device({});
  CountingDevice elsewhere;
  elsewhere.set_host(*host);
  std::printf("beside a device that copies and normalises: %.3f ms\n", bench::median_milliseconds(elsewhere));
  std::printf("normalising too, on one thread of the CPU: %.1f ms\n", bench::median_milliseconds(*host));
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
