#include "kernels/core/tensor.hpp"

#include <utility>

#include "base/error.hpp"

namespace dalle {
namespace {

void check_range(const Tensor& tensor, const char* what, int64_t first, int64_t count, int64_t extent) {
  if (first < 0 || count < 0 || first + count > extent) {
    throw Error(std::string(what) + " " + std::to_string(first) + ":" + std::to_string(first + count) +
                " lie outside a tensor " + tensor.describe());
  }
}

}  // namespace

const char* name_of(DType type) {
  switch (type) {
    case DType::fp32:
      return "fp32";
    case DType::bf16:
      return "bf16";
    case DType::fp16:
      return "fp16";
    case DType::fp64:
      return "fp64";
    case DType::uint8:
      return "uint8";
    case DType::int32:
      break;
  }
  return "int32";
}

Tensor::Tensor(std::shared_ptr<std::byte> memory, DType type, int64_t rows, int64_t cols)
    : memory_(std::move(memory)), type_(type), rows_(rows), cols_(cols), stride_(cols) {}

Tensor Tensor::view(int64_t offset, int64_t rows, int64_t cols, int64_t stride) const {
  Tensor part({memory_, memory_.get() + offset * size_of(type_)}, type_, rows, cols);
  part.stride_ = stride;
  return part;
}

Tensor Tensor::row_range(int64_t first, int64_t count) const {
  check_range(*this, "rows", first, count, rows_);
  return view(first * stride_, count, cols_, stride_);
}

Tensor Tensor::col_range(int64_t first, int64_t count) const {
  check_range(*this, "columns", first, count, cols_);
  return view(first, rows_, count, stride_);
}

Tensor Tensor::flat_range(int64_t first, int64_t count) const {
  return reshaped(1, size()).col_range(first, count).reshaped(1, count);
}

Tensor Tensor::reshaped(int64_t rows, int64_t cols) const {
  if (!contiguous() || rows * cols != size()) {
    throw Error("a tensor " + describe() + " cannot be seen as [" + std::to_string(rows) + ", " +
                std::to_string(cols) + "]");
  }
  return view(0, rows, cols, cols);
}

std::string Tensor::describe() const {
  if (!*this) return "absent";
  std::string text = name_of(type_);
  text += " [" + std::to_string(rows_) + ", " + std::to_string(cols_) + "]";
  if (!contiguous()) text += " with stride " + std::to_string(stride_);
  return text;
}

}  // namespace dalle
