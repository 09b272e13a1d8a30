#include "models/dalle/sequence_layout.hpp"

#include <cmath>
#include <numbers>

namespace dalle::models {
namespace {

/// DALLE-pytorch places every image code at this distance in the text, and all text here on the grid's axes.
constexpr float kImagePlaceInText = 8192;
constexpr float kTextPlaceOnGrid = -10;

/// Point `index` of `count` from `first` to `last`, rounded as torch.linspace rounds it.
float spaced(float first, float last, int64_t count, int64_t index) {
  if (count == 1) return first;
  const float step = (last - first) / static_cast<float>(count - 1);
  return index < count / 2 ? std::fma(step, static_cast<float>(index), first)
                           : std::fma(-step, static_cast<float>(count - 1 - index), last);
}

}  // namespace

// In fp32 like DALLE-pytorch: 8192 times a frequency in fp64 would differ from it by 1e-4 radians.
std::vector<float> SequenceLayout::rotary_angles(int64_t dim_head) const {
  const int64_t third = dim_head / 3;
  const int64_t pairs = rotary_width(dim_head) / 6;
  std::vector<float> text_frequencies;
  std::vector<float> grid_frequencies;
  for (int64_t pair = 0; pair < pairs; ++pair) {
    text_frequencies.push_back(1 /
                               std::pow(10000.0F, static_cast<float>(2 * pair) / static_cast<float>(third)));
    grid_frequencies.push_back(spaced(1, 5, pairs, pair) * std::numbers::pi_v<float>);
  }

  std::vector<float> angles;
  const auto append = [&](float place, const std::vector<float>& frequencies) {
    for (const float frequency : frequencies) angles.insert(angles.end(), 2, place * frequency);
  };
  for (int64_t position = 0; position <= input_length(); ++position) {
    const bool text = position < first_image_position();
    append(text ? static_cast<float>(position) : kImagePlaceInText, text_frequencies);
    append(text ? kTextPlaceOnGrid : spaced(-1, 1, grid_rows, row_of(position)), grid_frequencies);
    append(text ? kTextPlaceOnGrid : spaced(-1, 1, grid_cols, col_of(position)), grid_frequencies);
  }
  return angles;
}

}  // namespace dalle::models
