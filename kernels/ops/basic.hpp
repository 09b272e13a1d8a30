#pragma once

#include "kernels/core/formulas.hpp"
#include "kernels/core/tensor.hpp"
#include "kernels/ops/contract.hpp"

/// Operations that any model or the optimizer needs. kernels/ops/operation.hpp has the conventions.
namespace dalle::ops {

/// out = value, for a tensor of any type.
struct Fill {
  Tensor out;
  float value = 0;

  static constexpr const char* kName = "Fill";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

/// out[i] = scale * random_value(distribution, key, first + i), in fp32.
struct RandomFill {
  Tensor out;
  Distribution distribution = Distribution::uniform;
  float scale = 1;
  rng::Key key = 0;
  int64_t first = 0;

  static constexpr const char* kName = "RandomFill";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

/// out = in, or out += in, between any two float types.
struct Convert {
  Tensor in;
  Tensor out;
  bool accumulate = false;

  static constexpr const char* kName = "Convert";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

/// out = a_scale * a + b_scale * b, then max(out, 0) if `relu`. A NaN stays a NaN. All fp32 and of one size.
struct Combine {
  Tensor a;
  Tensor b;    // optional
  Tensor out;  // may be `a` or `b` itself
  float a_scale = 1;
  float b_scale = 1;
  bool relu = false;

  static constexpr const char* kName = "Combine";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

/// out = op(a) op(b), or out += that. a and b have one float type; out has that type or fp32. All three may
/// have a stride.
struct MatMul {
  Tensor a;
  Tensor b;
  Tensor out;
  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;

  static constexpr const char* kName = "MatMul";
  bool has_work(Checks check) const;
  Cost cost() const;
};

/// out[r] = table[ids[r]], or out[r] += that. An id of -1 stands for a row of zeros.
struct GatherRows {
  Tensor table;  // any float type
  Tensor ids;    // int32 [1, rows]
  Tensor out;    // fp32
  bool accumulate = false;

  static constexpr const char* kName = "GatherRows";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

/// table[ids[r]] += in[r], in order of r, for every id but -1.
struct ScatterAddRows {
  Tensor in;     // fp32
  Tensor ids;    // int32 [1, rows]
  Tensor order;  // int32 [1, rows]: the rows, stably sorted by id, so that no atomics are needed
  Tensor table;  // fp32

  static constexpr const char* kName = "ScatterAddRows";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

/// x += bias in each row, and then x = max(x, 0) if `relu`. A NaN stays a NaN.
struct AddBias {
  Tensor x;  // any float type
  Tensor bias;
  bool relu = false;

  static constexpr const char* kName = "AddBias";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

/// Zeroes `gradient` in place where `relu_output` is given and not above 0; then d_bias += its column sums.
struct AddBiasBackward {
  Tensor gradient;     // any float type; may have a stride
  Tensor relu_output;  // optional, fp32
  Tensor d_bias;

  static constexpr const char* kName = "AddBiasBackward";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

/// total += the sum of `in`, or of its squares. Partial sums in fp32 stay short: the result is good to 1e-6.
struct Sum {
  Tensor in;     // fp32
  Tensor total;  // fp64 [1, 1]
  bool squares = false;

  static constexpr const char* kName = "Sum";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

/// Multiplies x by rescaling_factor(squares, limit), or divides it by that. Both are exact.
struct Rescale {
  Tensor x;        // fp32
  Tensor squares;  // fp64 [1, 1]
  float limit = 1;
  bool inverse = false;

  static constexpr const char* kName = "Rescale";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

/// out[r] = the first column that holds row r's maximum, or -1 if the row has a value that is not finite.
struct ArgMax {
  Tensor in;   // fp32
  Tensor out;  // int32 [1, rows]

  static constexpr const char* kName = "ArgMax";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

/// x = softmax(scale * x) over each row.
struct Softmax {
  Tensor x;  // fp32
  float scale = 1;

  static constexpr const char* kName = "Softmax";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

/// The update of AdamCoefficients, in fp32 and in place.
struct Adam {
  Tensor weights;
  Tensor gradient;
  Tensor m;
  Tensor v;
  Tensor rounded;  // optional, bf16 or fp16: receives the new weights
  AdamCoefficients coefficients;

  static constexpr const char* kName = "Adam";
  bool has_work(Checks check) const;
  static Cost cost() { return {}; }
};

}  // namespace dalle::ops
