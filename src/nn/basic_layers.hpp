#pragma once

#include <functional>
#include <span>
#include <vector>

#include "nn/pass.hpp"

/// A layer is a function that computes its forward pass and records its backward pass on the tape. One that
/// takes `Var&&` consumes that input: it works in the input's memory.
namespace dalle::nn {

struct Linear {
  Parameter weight;  // [out, in]
  Parameter bias;
};
/// Declares NAME.weight and NAME.bias.
Linear add_linear(ParameterSet& parameters, int unit, const std::string& name, int64_t in, int64_t out);

/// An activation that is left to the layer that reads it. `compute` draws no noise and owns what it captures.
struct LazyVar {
  std::function<Var()> compute;
  /// It is cheap, so in fp32 it is not kept but computed again in the backward pass, unless the pass
  /// recomputes whole blocks. In 16 bits that would save half as much memory, at a far larger share of the
  /// time.
  bool recompute = false;
};

/// x weight^T, in the pass's precision. A bias belongs to the layer that follows.
Var project(Pass& pass, const Var& x, const Parameter& weight);
Var project(Pass& pass, const LazyVar& x, const Parameter& weight);
/// x weight^T, in fp32.
Var project_to_fp32(Pass& pass, const Var& x, const Parameter& weight);
/// x table, in fp32: each row of x weighs the table's rows.
Var mix_rows(Pass& pass, const Var& x, const Parameter& table);

/// One id for each row of the result; -1 takes nothing from the table.
/// Looks up a row of zeros. Give it to padding: on a GPU one thread sums the gradients of all rows of an id.
constexpr int32_t kNoRow = -1;

struct Lookup {
  Parameter table;
  std::vector<int32_t> ids;
};
/// The sum of the lookups, in fp32.
Var embed(Pass& pass, std::vector<Lookup> lookups);

/// The columns `ids` of an fp32 weight, as rows: a linear layer's result for one-hot inputs. Forward only.
Var embed_columns(Pass& pass, const Parameter& weight, std::span<const int32_t> ids);

/// These rows of an fp32 x.
Var select_rows(Pass& pass, const Var& x, std::vector<int32_t> rows);
/// Rows `first` to `first + count` of each sequence in an fp32 x.
Var select_positions(Pass& pass, const Var& x, int64_t length, int64_t first, int64_t count);

/// a + b, in fp32.
Var add(Pass& pass, const Var& a, Var&& b);

/// x + scale * branch, in fp32. Forward only.
Var add_scaled(Pass& pass, Var&& x, const Var& branch, float scale);

/// x itself, but the gradient that passes back through it is multiplied by `factor`. x is fp32.
Var scale_gradient(Pass& pass, Var&& x, float factor);

/// x + bias and then, if asked, ReLU, which needs fp32.
Var add_bias(Pass& pass, Var&& x, const Parameter& bias, bool relu);
/// Only its backward step, for a y to which another operation has done the same.
void record_bias(Pass& pass, const Var& y, const Parameter& bias, bool relu);

}  // namespace dalle::nn
