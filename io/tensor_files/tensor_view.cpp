#include "io/tensor_files/tensor_view.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.hpp"
#include "io/fs/checksum.hpp"
#include "io/hdf5/hdf5.hpp"

namespace dalle::io {
namespace {

using Shape = TensorView::Shape;

std::int64_t product(std::span<const std::int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
}

[[noreturn]] void refuse(const Shape& shape, const std::string& what) {
  throw InputError("a tensor of shape " + hdf5::describe(shape) + " " + what);
}

}  // namespace

TensorView::TensorView(Shape shape, Read read)
    : shape_(std::move(shape)), read_(std::make_shared<const Read>(std::move(read))) {}

TensorView TensorView::of(Shape shape, std::vector<float> values) {
  const Shape flat{std::ssize(values)};
  const auto read = [held = std::move(values)](std::int64_t first, std::span<float> wanted) {
    std::copy_n(held.begin() + first, wanted.size(), wanted.begin());
  };
  return TensorView(flat, read).reshaped(std::move(shape));
}

TensorView TensorView::stacked(std::vector<TensorView> parts) {
  Shape shape = parts.at(0).shape();
  if (shape.empty()) refuse(shape, "has no axis to be stacked along");
  shape[0] = 0;
  for (const TensorView& part : parts) {
    if (part.shape().empty() ||
        !std::ranges::equal(std::span(part.shape()).subspan(1), std::span(shape).subspan(1)))
      refuse(part.shape(), "cannot be stacked on one of " + hdf5::describe(parts[0].shape()));
    shape[0] += part.shape()[0];
  }
  return {shape, [parts = std::move(parts)](std::int64_t first, std::span<float> values) {
            for (const TensorView& part : parts) {
              const auto count = std::clamp<std::int64_t>(part.elements() - first, 0, std::ssize(values));
              if (count > 0) part.read(first, values.first(count));
              values = values.subspan(count);
              first = std::max<std::int64_t>(first - part.elements(), 0);
            }
          }};
}

std::int64_t TensorView::elements() const { return product(shape_); }

void TensorView::read(std::int64_t first, std::span<float> values) const {
  if (first < 0 || first + std::ssize(values) > elements())
    refuse(shape_, "has no " + std::to_string(values.size()) + " elements from " + std::to_string(first));
  if (!values.empty()) (*read_)(first, values);
}

std::vector<float> TensorView::values() const {
  std::vector<float> all(elements());
  read(0, all);
  return all;
}

void TensorView::for_each_block(const std::function<void(std::span<const float>)>& visit) const {
  std::vector<float> block;
  for (std::int64_t first = 0; first < elements(); first += kBlockElements) {
    block.resize(std::min(kBlockElements, elements() - first));
    read(first, block);
    visit(block);
  }
}

TensorView TensorView::reshaped(Shape shape) const {
  if (product(shape) != elements()) refuse(shape_, "cannot take the shape " + hdf5::describe(shape));
  TensorView view = *this;
  view.shape_ = std::move(shape);
  return view;
}

TensorView TensorView::rows(std::int64_t first, std::int64_t count) const {
  if (shape_.empty() || first < 0 || count < 0 || first + count > shape_[0])
    refuse(shape_, "has no " + std::to_string(count) + " rows from " + std::to_string(first));
  Shape shape = shape_;
  shape[0] = count;
  const std::int64_t skipped = first * product(std::span(shape_).subspan(1));
  return {shape, [whole = *this, skipped](std::int64_t from, std::span<float> values) {
            whole.read(skipped + from, values);
          }};
}

TensorView TensorView::transposed() const {
  if (shape_.size() != 2) refuse(shape_, "is not a matrix");
  const std::int64_t height = shape_[0];
  const std::int64_t width = shape_[1];
  // A range of the result is a band of columns, which takes one read from each row.
  return {{width, height}, [whole = *this, height, width](std::int64_t first, std::span<float> values) {
            const std::int64_t left = first / height;
            std::vector<float> band((first + std::ssize(values) - 1) / height + 1 - left);
            for (std::int64_t row = 0; row < height; ++row) {
              whole.read(row * width + left, band);
              for (std::int64_t column = 0; column < std::ssize(band); ++column) {
                const std::int64_t place = (left + column) * height + row - first;
                if (place >= 0 && place < std::ssize(values)) values[place] = band[column];
              }
            }
          }};
}

TensorMap under_prefix(const TensorMap& tensors, const std::string& prefix) {
  TensorMap found;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(prefix)) found.emplace(name.substr(prefix.size()), tensor);
  }
  return found;
}

TensorMap with_prefix(const TensorMap& tensors, const std::string& prefix) {
  TensorMap named;
  for (const auto& [name, tensor] : tensors) named.emplace(prefix + name, tensor);
  return named;
}

void add_to_checksum(const TensorMap& tensors, Checksum& sum) {
  for (const auto& [name, tensor] : tensors) {
    sum.add_text(name);
    sum.add_text(hdf5::describe(tensor.shape()));
    tensor.for_each_block([&](std::span<const float> values) { sum.add_bytes(std::as_bytes(values)); });
  }
}

}  // namespace dalle::io
