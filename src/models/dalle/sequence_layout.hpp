#pragma once

#include <vector>

#include "kernels/ops/sequence.hpp"

namespace dalle::models {

/// DALL-E's sequence: a start token, the text, and then the picture's codes in row-major order.
struct SequenceLayout {
  int64_t text_length = 0;
  int64_t grid_rows = 0;
  int64_t grid_cols = 0;

  int64_t first_image_position() const { return text_length + 1; }
  int64_t image_length() const { return grid_rows * grid_cols; }
  /// The last code is predicted but never read.
  int64_t input_length() const { return text_length + image_length(); }

  int64_t row_of(int64_t position) const { return (position - first_image_position()) / grid_cols; }
  int64_t col_of(int64_t position) const { return (position - first_image_position()) % grid_cols; }

  ops::TokenGrid token_grid() const { return {first_image_position(), grid_cols}; }

  /// DALLE-pytorch's rotary angles, [input_length() + 1, rotary_width(dim_head)], each written twice.
  std::vector<float> rotary_angles(int64_t dim_head) const;
};

/// Channels of a head that are turned: a third for the place in the text, a third each for row and column.
constexpr int64_t rotary_width(int64_t dim_head) { return dim_head / 6 * 6; }

}  // namespace dalle::models
