#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "io/fs/file.hpp"
#include "io/tensor_files/tensor_view.hpp"

namespace dalle::io {

struct ElementType {
  std::string_view torch_name;
  std::string_view safetensors_name;
  std::int64_t bytes;
  void (*to_floats)(const std::byte* elements, std::span<float> values);
};

/// By either name: "HalfStorage" or "F16". Throws InputError for a type that we do not read.
const ElementType& element_type(std::string_view name);

/// A run of numbers in a file, which several tensors may share.
struct Storage {
  std::shared_ptr<const File> file;
  const ElementType* type = nullptr;
  std::int64_t elements = 0;
  std::int64_t byte_offset = 0;

  /// Throws InputError unless the file holds it all.
  void check_bounds() const;
};

/// Both throw InputError for a shape that is negative or absurdly large.
std::int64_t checked_elements(const TensorView::Shape& shape);
TensorView::Shape row_major_strides(const TensorView::Shape& shape);

/// `first` and `strides` count elements. Throws InputError unless the tensor lies within the storage, whose
/// byte offset may be set later.
TensorView view_of(std::shared_ptr<const Storage> storage, std::int64_t first, const TensorView::Shape& shape,
                   const TensorView::Shape& strides);

/// A tensor that lies in row-major order from `byte_offset` on.
TensorView view_of(std::shared_ptr<const File> file, const ElementType& type, std::int64_t byte_offset,
                   const TensorView::Shape& shape);

/// Writes a tensor's values as fp32, and returns the offset after them.
std::int64_t write_values(const File& file, std::int64_t byte_offset, const TensorView& tensor);

}  // namespace dalle::io
