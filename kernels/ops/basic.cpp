#include "kernels/ops/basic.hpp"

#include "kernels/ops/operand_checks.hpp"

namespace dalle::ops {

bool Fill::has_work(Checks check) const {
  check("out", out);
  return out.size() > 0;
}

bool RandomFill::has_work(Checks check) const {
  check("out", out).fp32();
  return out.size() > 0;
}

bool Convert::has_work(Checks check) const {
  check("in", in).any_float();
  check("out", out).any_float().size_of(in);
  return in.size() > 0;
}

bool Combine::has_work(Checks check) const {
  check("a", a).fp32();
  if (b) check("b", b).fp32().size_of(a);
  check("out", out).fp32().size_of(a);
  return a.size() > 0;
}

bool MatMul::has_work(Checks check) const {
  const int64_t rows = transpose_a ? a.cols() : a.rows();
  const int64_t inner = transpose_a ? a.rows() : a.cols();
  const int64_t cols = transpose_b ? b.rows() : b.cols();
  check.strided("a", a).any_float();
  check.strided("b", b).type(a.type()).shape(transpose_b ? cols : inner, transpose_b ? inner : cols);
  check.strided("out", out)
      .type(a.type(), DType::fp32)
      .shape(rows, cols)
      .that(inner > 0 || accumulate || out.size() == 0, "empty or added to when the inner size is 0");
  return inner > 0 && out.size() > 0;
}

Cost MatMul::cost() const {
  return {2 * static_cast<double>(out.size()) * static_cast<double>(transpose_a ? a.rows() : a.cols())};
}

bool GatherRows::has_work(Checks check) const {
  check("table", table).any_float();
  check("out", out).fp32().shape(out.rows(), table.cols());
  check("ids", ids).int32().shape(1, out.rows());
  return out.size() > 0;
}

bool ScatterAddRows::has_work(Checks check) const {
  check("in", in).fp32();
  check("ids", ids).int32().shape(1, in.rows());
  check("order", order).int32().shape(1, in.rows());
  check("table", table).fp32().shape(table.rows(), in.cols());
  return in.size() > 0;
}

bool AddBias::has_work(Checks check) const {
  check("x", x).any_float();
  check.vector("bias", bias, x.cols());
  return x.size() > 0;
}

bool AddBiasBackward::has_work(Checks check) const {
  check.strided("gradient", gradient).any_float();
  if (relu_output) check("relu_output", relu_output).fp32().shape_of(gradient);
  check.vector("d_bias", d_bias, gradient.cols());
  return gradient.size() > 0;
}

bool Sum::has_work(Checks check) const {
  check("in", in).fp32();
  check("total", total).type(DType::fp64).shape(1, 1);
  return in.size() > 0;
}

bool Rescale::has_work(Checks check) const {
  check("x", x).fp32();
  check("squares", squares).type(DType::fp64).shape(1, 1);
  return x.size() > 0;
}

bool ArgMax::has_work(Checks check) const {
  check("in", in).fp32().no_empty_rows();
  check("out", out).int32().shape(1, in.rows());
  return in.size() > 0;
}

bool Softmax::has_work(Checks check) const {
  check("x", x).fp32();
  return x.size() > 0;
}

bool Adam::has_work(Checks check) const {
  check("weights", weights).fp32();
  check("gradient", gradient).fp32().size_of(weights);
  check("m", m).fp32().size_of(weights);
  check("v", v).fp32().size_of(weights);
  if (rounded) check("rounded", rounded).type(DType::bf16, DType::fp16).size_of(weights);
  return weights.size() > 0;
}

}  // namespace dalle::ops
