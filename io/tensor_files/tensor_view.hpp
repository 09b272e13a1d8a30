#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace dalle::io {

/// The most fp32 values under one checksum: 4 MiB.
constexpr std::int64_t kBlockElements = std::int64_t{1} << 20;

class Checksum;

/// A tensor whose values stay where they are until a range is asked for, as fp32 in row-major order. Copies
/// are cheap and keep the file open. A shape that does not suit an operation is an InputError.
class TensorView {
 public:
  using Shape = std::vector<std::int64_t>;
  using Read = std::function<void(std::int64_t first, std::span<float> values)>;

  TensorView(Shape shape, Read read);
  /// Holds the values itself.
  static TensorView of(Shape shape, std::vector<float> values);
  /// Joined along the first axis, as q, k and v are.
  static TensorView stacked(std::vector<TensorView> parts);

  const Shape& shape() const { return shape_; }
  std::int64_t elements() const;

  /// Fills `values` from element `first` of the flattened tensor on.
  void read(std::int64_t first, std::span<float> values) const;
  /// All at once, for a small tensor.
  std::vector<float> values() const;
  /// Passes all values to `visit` in order, a few megabytes at a time.
  void for_each_block(const std::function<void(std::span<const float>)>& visit) const;

  TensorView reshaped(Shape shape) const;
  /// A range of the first axis.
  TensorView rows(std::int64_t first, std::int64_t count) const;
  /// Of a matrix.
  TensorView transposed() const;

  /// Equal for copies and reshapes of one view, whose values a file need hold only once.
  const void* identity() const { return read_.get(); }

 private:
  Shape shape_;
  std::shared_ptr<const Read> read_;
};

using TensorMap = std::map<std::string, TensorView>;

/// The tensors whose names start with `prefix`, without it.
TensorMap under_prefix(const TensorMap& tensors, const std::string& prefix);
TensorMap with_prefix(const TensorMap& tensors, const std::string& prefix);

/// Adds their names, shapes and values.
void add_to_checksum(const TensorMap& tensors, Checksum& sum);

}  // namespace dalle::io
