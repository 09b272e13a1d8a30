#pragma once

#include <cmath>
#include <vector>

#include "check/elements.hpp"
#include "kernels/core/tensor.hpp"

namespace dalle::test {

/// An fp64 copy of a tensor in host memory.
class Matrix {
 public:
  Matrix(int64_t height, int64_t width) : rows(height), cols(width), values_(height * width) {}
  explicit Matrix(const Tensor& tensor) : Matrix(tensor.rows(), tensor.cols()) {
    for (int64_t i = 0; i < size(); ++i) values_[i] = check::read_element(tensor.type(), place(tensor, i));
  }

  int64_t size() const { return rows * cols; }
  double& operator()(int64_t row, int64_t col) { return values_[row * cols + col]; }
  double operator()(int64_t row, int64_t col) const { return values_[row * cols + col]; }
  double& operator[](int64_t index) { return values_[index]; }
  double operator[](int64_t index) const { return values_[index]; }
  int64_t integer(int64_t index) const { return static_cast<int64_t>(values_[index]); }

  /// Rounds to the tensor's type. An absent tensor gets nothing.
  void write_to(const Tensor& tensor, bool add = false) const {
    for (int64_t i = 0; i < tensor.size(); ++i) {
      std::byte* element = place(tensor, i);
      const double value = add ? check::read_element(tensor.type(), element) + values_[i] : values_[i];
      check::write_element(tensor.type(), value, element);
    }
  }
  void add_to(const Tensor& tensor) const { write_to(tensor, true); }

  int64_t rows;
  int64_t cols;

 private:
  static std::byte* place(const Tensor& tensor, int64_t index) {
    const int64_t offset =
        tensor.contiguous() ? index : index / tensor.cols() * tensor.stride() + index % tensor.cols();
    return tensor.data<std::byte>() + offset * size_of(tensor.type());
  }

  std::vector<double> values_;
};

/// The matrix of `like`'s shape whose elements are formula(row, column).
template <class Formula>
Matrix tabulate(const Tensor& like, const Formula& formula) {
  Matrix result(like.rows(), like.cols());
  for (int64_t r = 0; r < result.rows; ++r) {
    for (int64_t c = 0; c < result.cols; ++c) result(r, c) = formula(r, c);
  }
  return result;
}

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// The larger, or NaN if either is.
inline double larger(double a, double b) { return std::isnan(a) || a > b ? a : b; }

template <class Term>
double sum_over(int64_t count, const Term& term) {
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += term(i);
  return total;
}

}  // namespace dalle::test
