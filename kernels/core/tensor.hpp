#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace dalle {

using std::int32_t;
using std::int64_t;

enum class DType { fp32, bf16, fp16, fp64, int32, uint8 };

constexpr int64_t size_of(DType type) {
  if (type == DType::uint8) return 1;
  return type == DType::fp64 ? 8 : (type == DType::bf16 || type == DType::fp16) ? 2 : 4;
}
const char* name_of(DType type);

/// A row-major matrix in a device's memory, which host code must not touch. Copies share the memory, which
/// returns to its pool with the last of them. Sequences are [batch * length, width]; pictures are
/// [batch * height * width, channels]; vectors and flat buffers are one row.
class Tensor {
 public:
  Tensor() = default;
  Tensor(std::shared_ptr<std::byte> memory, DType type, int64_t rows, int64_t cols);

  /// False for an optional operand that was left out. A tensor with no rows is still there.
  explicit operator bool() const { return memory_ != nullptr; }

  DType type() const { return type_; }
  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }
  /// Elements from one row to the next.
  int64_t stride() const { return stride_; }
  int64_t size() const { return rows_ * cols_; }
  int64_t bytes() const { return size() * size_of(type_); }
  bool contiguous() const { return stride_ == cols_ || rows_ <= 1; }

  template <class Element = void>
  Element* data() const {
    return reinterpret_cast<Element*>(memory_.get());
  }

  Tensor row_range(int64_t first, int64_t count) const;
  Tensor col_range(int64_t first, int64_t count) const;
  /// A range of a contiguous tensor's elements, as one row.
  Tensor flat_range(int64_t first, int64_t count) const;
  Tensor reshaped(int64_t rows, int64_t cols) const;

  /// For messages: "bf16 [8, 64]".
  std::string describe() const;

 private:
  Tensor view(int64_t offset, int64_t rows, int64_t cols, int64_t stride) const;

  std::shared_ptr<std::byte> memory_;
  DType type_ = DType::fp32;
  int64_t rows_ = 0;
  int64_t cols_ = 0;
  int64_t stride_ = 0;
};

}  // namespace dalle
