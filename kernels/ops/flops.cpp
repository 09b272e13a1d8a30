#include "kernels/ops/flops.hpp"

#include <algorithm>

namespace dalle {
namespace {

double real(int64_t count) { return static_cast<double>(count); }

/// Of one product over the pairs that a pattern allows. Its indexed part is computed in whole blocks.
double pair_flops(const ops::AttentionShape& shape, const ops::AttentionPattern& pattern) {
  const int64_t prefix = std::min(pattern.prefix, shape.length);
  const int64_t hidden = pattern.causal ? prefix * (prefix - 1) / 2 : 0;
  const int64_t indexed = pattern.keys.positions ? pattern.keys.positions.size() * ops::kPatternBlock : 0;
  return 2 * real(shape.length * prefix - hidden + indexed) *
         real(shape.batch * shape.heads * shape.head_dim);
}

double flops_of(const ops::MatMul& product) {
  return 2 * real(product.out.size()) * real(product.transpose_a ? product.a.rows() : product.a.cols());
}

double flops_of(const ops::Attention& attention) {
  return 2 * pair_flops(attention.shape, attention.pattern);
}

/// Four gradients, and the scores again.
double flops_of(const ops::AttentionBackward& attention) {
  return 5 * pair_flops(attention.shape, attention.pattern);
}

template <class Other>
double flops_of(const Other& operation) {
  if constexpr (requires { operation.shape.kernel; }) {
    const ops::ConvolutionShape& shape = operation.shape;
    return 2 * real(shape.batch * shape.out_height() * shape.out_width()) *
           real(shape.in_channels * shape.out_channels * shape.kernel * shape.kernel);
  }
  return 0;
}

}  // namespace

double matrix_flops(const Operation& operation) {
  return std::visit([](const auto& each) { return flops_of(each); }, operation);
}

double model_flops(const Operation& operation) {
  const auto* attention = std::get_if<ops::AttentionBackward>(&operation);
  return attention != nullptr ? 4 * pair_flops(attention->shape, attention->pattern)
                              : matrix_flops(operation);
}

}  // namespace dalle
