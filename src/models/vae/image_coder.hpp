#pragma once

#include <optional>
#include <span>
#include <vector>

#include "nn/pass.hpp"

namespace dalle::models {

/// A square picture and the square grid of codes that stands for it.
struct CoderShape {
  int64_t image_size = 0;
  int64_t channels = 0;
  int64_t grid_side = 0;
  int64_t num_tokens = 0;

  int64_t codes_per_picture() const { return grid_side * grid_side; }
};

/// Any network that turns pictures into codes and back. It takes pixels on the device, as
/// ops::NormalizePixels does, and gives [batch, height, width, channels], from 0 to 1, on the host.
class ImageCoder {
 public:
  virtual ~ImageCoder() = default;

  virtual CoderShape shape() const = 0;
  nn::ParameterSet& parameters() { return parameters_; }
  /// So many pixels keep a device busy, and their activations stay within about a gigabyte.
  virtual int64_t pixels_per_batch() const = 0;

  /// A row for each position and a column for each code, in fp32. The highest score wins.
  virtual nn::Var scores(nn::Pass& pass, const Tensor& pixels) const = 0;
  /// Each position's best code; with `noise`, a sample from the softmax of its scores. Throws NonFiniteError.
  std::vector<int32_t> encode(nn::Pass& pass, const Tensor& pixels,
                              const std::optional<Noise>& noise = {}) const;
  /// The decoder's last activation, on the host. Throws NonFiniteError.
  std::vector<float> decoder_output(nn::Pass& pass, std::span<const int32_t> codes) const;
  /// The pixels that such an output stands for, which may lie outside the range from 0 to 1. Safe on any
  /// thread.
  virtual std::vector<float> to_pixels(std::vector<float> output) const = 0;
  std::vector<float> decode(nn::Pass& pass, std::span<const int32_t> codes) const {
    return to_pixels(decoder_output(pass, codes));
  }

 protected:
  /// Throws InputError unless a code that stands for `factor` by `factor` pixels can tile the picture.
  static void check_divides(int64_t factor, int64_t image_size);
  static Tensor best_codes(Device& device, const Tensor& scores);
  /// (pixel - mean) / deviation, with a value for each channel or one for all.
  Tensor normalized(Device& device, const Tensor& pixels, const std::vector<float>& mean,
                    const std::vector<float>& deviation) const;
  virtual nn::Var run_decoder(nn::Pass& pass, std::span<const int32_t> codes) const = 0;

  nn::ParameterSet parameters_;
};

}  // namespace dalle::models
