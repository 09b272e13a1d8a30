#include "kernels/ops/operation.hpp"

#include <array>

#include "kernels/ops/image_checks.hpp"
#include "kernels/ops/operand_checks.hpp"

namespace dalle {
namespace {

/// In the order of Operation's alternatives.
constexpr std::array kNames{"Fill",
                            "RandomFill",
                            "Convert",
                            "MatMul",
                            "GatherRows",
                            "ScatterAddRows",
                            "AddBias",
                            "AddBiasBackward",
                            "Sum",
                            "Rescale",
                            "ArgMax",
                            "Adam",
                            "LayerNorm",
                            "LayerNormBackward",
                            "GatedGelu",
                            "GatedGeluBackward",
                            "Residual",
                            "ResidualBackward",
                            "Rotary",
                            "CrossEntropy",
                            "Attention",
                            "AttentionBackward",
                            "StoreKeysAndValues",
                            "CachedAttention",
                            "Convolution",
                            "ConvolutionBackwardInput",
                            "ConvolutionBackwardWeight",
                            "GumbelSoftmax",
                            "GumbelSoftmaxBackward",
                            "PixelLoss",
                            "Combine",
                            "Softmax",
                            "Gelu",
                            "GeluBackward",
                            "ShiftTokens",
                            "ShiftNewToken",
                            "MeanRows",
                            "MeanRowsBackward",
                            "DivideByMaximum",
                            "DivideByMaximumBackward",
                            "Normalize",
                            "NormalizeBackward",
                            "GroupNorm",
                            "Upsample",
                            "MaxPool",
                            "NormalizePixels"};
static_assert(kNames.size() == std::variant_size_v<Operation>);

bool has_work(Checks check, const ops::Fill& op) {
  check("out", op.out);
  return op.out.size() > 0;
}

bool has_work(Checks check, const ops::RandomFill& op) {
  check("out", op.out).fp32();
  return op.out.size() > 0;
}

bool has_work(Checks check, const ops::Convert& op) {
  check("in", op.in).any_float();
  check("out", op.out).any_float().size_of(op.in);
  return op.in.size() > 0;
}

bool has_work(Checks check, const ops::Combine& op) {
  check("a", op.a).fp32();
  if (op.b) check("b", op.b).fp32().size_of(op.a);
  check("out", op.out).fp32().size_of(op.a);
  return op.a.size() > 0;
}

bool has_work(Checks check, const ops::MatMul& op) {
  const int64_t rows = op.transpose_a ? op.a.cols() : op.a.rows();
  const int64_t inner = op.transpose_a ? op.a.rows() : op.a.cols();
  const int64_t cols = op.transpose_b ? op.b.rows() : op.b.cols();
  check.strided("a", op.a).any_float();
  check.strided("b", op.b)
      .type(op.a.type())
      .shape(op.transpose_b ? cols : inner, op.transpose_b ? inner : cols);
  check.strided("out", op.out)
      .type(op.a.type(), DType::fp32)
      .shape(rows, cols)
      .that(inner > 0 || op.accumulate || op.out.size() == 0, "empty or added to when the inner size is 0");
  return inner > 0 && op.out.size() > 0;
}

bool has_work(Checks check, const ops::GatherRows& op) {
  check("table", op.table).any_float();
  check("out", op.out).fp32().shape(op.out.rows(), op.table.cols());
  check("ids", op.ids).int32().shape(1, op.out.rows());
  return op.out.size() > 0;
}

bool has_work(Checks check, const ops::ScatterAddRows& op) {
  check("in", op.in).fp32();
  check("ids", op.ids).int32().shape(1, op.in.rows());
  check("order", op.order).int32().shape(1, op.in.rows());
  check("table", op.table).fp32().shape(op.table.rows(), op.in.cols());
  return op.in.size() > 0;
}

bool has_work(Checks check, const ops::AddBias& op) {
  check("x", op.x).any_float();
  check.vector("bias", op.bias, op.x.cols());
  return op.x.size() > 0;
}

bool has_work(Checks check, const ops::AddBiasBackward& op) {
  check.strided("gradient", op.gradient).any_float();
  if (op.relu_output) check("relu_output", op.relu_output).fp32().shape_of(op.gradient);
  check.vector("d_bias", op.d_bias, op.gradient.cols());
  return op.gradient.size() > 0;
}

bool has_work(Checks check, const ops::Sum& op) {
  check("in", op.in).fp32();
  check("total", op.total).type(DType::fp64).shape(1, 1);
  return op.in.size() > 0;
}

bool has_work(Checks check, const ops::Rescale& op) {
  check("x", op.x).fp32();
  check("squares", op.squares).type(DType::fp64).shape(1, 1);
  return op.x.size() > 0;
}

bool has_work(Checks check, const ops::ArgMax& op) {
  check("in", op.in).fp32().no_empty_rows();
  check("out", op.out).int32().shape(1, op.in.rows());
  return op.in.size() > 0;
}

bool has_work(Checks check, const ops::Softmax& op) {
  check("x", op.x).fp32();
  return op.x.size() > 0;
}

bool has_work(Checks check, const ops::Adam& op) {
  check("weights", op.weights).fp32();
  check("gradient", op.gradient).fp32().size_of(op.weights);
  check("m", op.m).fp32().size_of(op.weights);
  check("v", op.v).fp32().size_of(op.weights);
  if (op.rounded) check("rounded", op.rounded).type(DType::bf16, DType::fp16).size_of(op.weights);
  return op.weights.size() > 0;
}

/// What LayerNorm and its backward pass share.
template <class Norm>
bool norm_has_work(Checks check, const Norm& op) {
  check("x", op.x).fp32().no_empty_rows();
  check.vector("gain", op.gain, op.x.cols());
  check("moments", op.moments).fp32().shape(op.x.rows(), 2);
  return op.x.size() > 0;
}

bool has_work(Checks check, const ops::LayerNorm& op) {
  const bool work = norm_has_work(check, op);
  check.vector("bias", op.bias, op.x.cols());
  check("out", op.out).any_float().shape_of(op.x);
  check.scalar("epsilon", op.epsilon, op.epsilon > 0, "above 0");
  return work;
}

bool has_work(Checks check, const ops::LayerNormBackward& op) {
  const bool work = norm_has_work(check, op);
  check("d_out", op.d_out).any_float().shape_of(op.x);
  check("d_x", op.d_x).fp32().shape_of(op.x);
  check.vector("d_gain", op.d_gain, op.x.cols());
  check.vector("d_bias", op.d_bias, op.x.cols());
  return work;
}

void check_dropout(Checks check, const Dropout& dropout) {
  const float chance = dropout.probability;
  check.scalar("dropout.probability", chance, chance >= 0 && chance < 1, "at least 0 and below 1");
}

template <class Gate>
void check_gate(Checks check, const Gate& op) {
  check("in", op.in).any_float().that(op.in.cols() % 2 == 0, "of even width");
  check.vector("bias", op.bias, op.in.cols());
  check_dropout(check, op.dropout);
}

bool has_work(Checks check, const ops::GatedGelu& op) {
  check_gate(check, op);
  check("out", op.out).type(op.in.type()).shape(op.in.rows(), op.in.cols() / 2);
  return op.in.size() > 0;
}

bool has_work(Checks check, const ops::GatedGeluBackward& op) {
  check_gate(check, op);
  check("d_out", op.d_out).type(op.in.type()).shape(op.in.rows(), op.in.cols() / 2);
  check("d_in", op.d_in).type(op.in.type()).shape_of(op.in);
  check.vector("d_bias", op.d_bias, op.in.cols());
  if (op.out) check("out", op.out).type(op.in.type()).shape_of(op.d_out);
  return op.in.size() > 0;
}

bool has_work(Checks check, const ops::Gelu& op) {
  check("in", op.in).any_float();
  check.vector("bias", op.bias, op.in.cols());
  check("out", op.out).type(op.in.type()).shape_of(op.in);
  return op.in.size() > 0;
}

bool has_work(Checks check, const ops::GeluBackward& op) {
  check("in", op.in).any_float();
  check.vector("bias", op.bias, op.in.cols());
  check("d_out", op.d_out).type(op.in.type()).shape_of(op.in);
  check("d_in", op.d_in).type(op.in.type()).shape_of(op.in);
  check.vector("d_bias", op.d_bias, op.in.cols());
  return op.in.size() > 0;
}

template <class Branch>
void check_branch(Checks check, const Branch& op, int64_t cols) {
  if (op.bias) check.vector("bias", op.bias, cols);
  if (op.scale) check.vector("scale", op.scale, cols);
  check_dropout(check, op.dropout);
}

bool has_work(Checks check, const ops::Residual& op) {
  check("branch", op.branch).any_float();
  check_branch(check, op, op.branch.cols());
  if (op.stream) check("stream", op.stream).fp32().shape_of(op.branch);
  check("out", op.out).fp32().shape_of(op.branch);
  return op.branch.size() > 0;
}

bool has_work(Checks check, const ops::ResidualBackward& op) {
  const Tensor& like = op.branch ? op.branch : op.d_branch;
  if (op.branch || op.scale) check("branch", op.branch).any_float();
  check_branch(check, op, like.cols());
  check("d_branch", op.d_branch).any_float().type(like.type()).shape_of(like);
  check("d_out", op.d_out).fp32().shape_of(like);
  if (op.d_bias) check.vector("d_bias", op.d_bias, like.cols());
  if (op.scale) check.vector("d_scale", op.d_scale, like.cols());
  if (op.d_scale) check.vector("scale", op.scale, like.cols());
  return like.size() > 0;
}

Operand check_rotary_table(Checks check, const char* name, const Tensor& table, int64_t head_dim) {
  return check(name, table)
      .fp32()
      .that(table.cols() % 2 == 0 && table.cols() <= head_dim, "of even width, at most head_dim");
}

bool has_work(Checks check, const ops::Rotary& op) {
  check.at_least("head_dim", op.head_dim, 1);
  check("x", op.x).any_float().that(op.x.cols() % op.head_dim == 0, "a whole number of heads wide");
  check_rotary_table(check, "table", op.table, op.head_dim)
      .that(op.table.rows() > 0 || op.x.rows() == 0, "at least 1 row long");
  return op.x.size() > 0 && op.table.size() > 0;
}

bool has_work(Checks check, const ops::CrossEntropy& op) {
  check.strided("logits", op.logits).fp32().no_empty_rows();
  if (op.bias) check.vector("bias", op.bias, op.logits.cols());
  check("labels", op.labels).int32().shape(1, op.logits.rows());
  check("losses", op.losses).fp32().shape(1, op.logits.rows());
  if (op.d_logits) check.strided("d_logits", op.d_logits).any_float().shape_of(op.logits);
  return op.logits.size() > 0;
}

void check_qkv(Checks check, const Tensor& qkv, const ops::AttentionShape& shape) {
  check.at_least("shape.batch", shape.batch, 0);
  check.at_least("shape.length", shape.length, 0);
  check.at_least("shape.heads", shape.heads, 1);
  check.at_least("shape.head_dim", shape.head_dim, 1);
  check("qkv", qkv).any_float().shape(shape.batch * shape.length, 3 * shape.heads * shape.head_dim);
}

void check_pattern(Checks check, const ops::AttentionPattern& pattern, int64_t length) {
  check.at_least("pattern.prefix", pattern.prefix, 0);
  if (pattern.prefix >= length) {
    check.at_most("the number of pattern.blocks after a prefix that covers the sequence",
                  pattern.blocks.rows(), 0);
    return;
  }
  const int64_t blocks = pattern.blocks.rows();
  check("pattern.blocks", pattern.blocks)
      .int32()
      .shape(blocks, ops::kPatternBlock)
      .that(pattern.blocks.size() >= length - pattern.prefix,
            "large enough for the positions after the prefix");
  const auto check_lists = [&](const ops::PartnerLists& lists, const char* offsets, const char* positions,
                               const char* masks) {
    check(offsets, lists.offsets).int32().shape(1, blocks + 1);
    check(positions, lists.positions)
        .int32()
        .shape(1, round_up<int64_t>(lists.positions.cols(), ops::kPatternBlock));
    check(masks, lists.masks).int32().shape_of(lists.positions);
  };
  check_lists(pattern.keys, "pattern.keys.offsets", "pattern.keys.positions", "pattern.keys.masks");
  check_lists(pattern.queries, "pattern.queries.offsets", "pattern.queries.positions",
              "pattern.queries.masks");
}

template <class Attend>
bool attention_has_work(Checks check, const Attend& op) {
  check_qkv(check, op.qkv, op.shape);
  check("out", op.out).type(op.qkv.type()).shape(op.qkv.rows(), op.qkv.cols() / 3);
  check("log_sum_exp", op.log_sum_exp).fp32().shape(op.shape.batch * op.shape.heads, op.shape.length);
  check_pattern(check, op.pattern, op.shape.length);
  if (op.pattern.key_lengths) {
    check("pattern.key_lengths", op.pattern.key_lengths)
        .int32()
        .shape(1, op.shape.batch)
        .that(!op.pattern.causal && op.pattern.prefix >= op.shape.length,
              "absent from a causal or indexed pattern");
  }
  return op.qkv.size() > 0;
}

bool has_work(Checks check, const ops::Attention& op) { return attention_has_work(check, op); }

bool has_work(Checks check, const ops::AttentionBackward& op) {
  const bool work = attention_has_work(check, op);
  check("d_out", op.d_out).type(op.qkv.type()).shape_of(op.out);
  check("d_qkv", op.d_qkv).type(op.qkv.type()).shape_of(op.qkv);
  if (const Tensor& table = op.rotary_table)
    check_rotary_table(check, "rotary_table", table, op.shape.head_dim).shape(op.shape.length, table.cols());
  return work;
}

template <class Cached>
void check_cache(Checks check, const Cached& op) {
  check_qkv(check, op.qkv, op.shape);
  const int64_t rows = op.shape.batch * op.shape.heads * op.cache.capacity;
  check("cache.keys", op.cache.keys).type(op.qkv.type()).shape(rows, op.shape.head_dim);
  check("cache.values", op.cache.values).type(op.qkv.type()).shape(rows, op.shape.head_dim);
}

bool has_work(Checks check, const ops::StoreKeysAndValues& op) {
  check_cache(check, op);
  check.at_least("first_position", op.first_position, 0);
  check.at_most("first_position + shape.length", op.first_position + op.shape.length, op.cache.capacity);
  return op.qkv.size() > 0;
}

bool has_work(Checks check, const ops::CachedAttention& op) {
  check_cache(check, op);
  check.scalar("shape.length", op.shape.length, op.shape.length == 1, "1");
  check("out", op.out).type(op.qkv.type()).shape(op.qkv.rows(), op.qkv.cols() / 3);
  if (op.extra_keys) check("extra_keys", op.extra_keys).int32().shape(1, op.extra_keys.cols());
  check.at_least("prefix", op.prefix, op.extra_keys.size() > 0 ? 0 : 1);
  check.at_most("prefix", op.prefix, op.cache.capacity);
  return op.qkv.size() > 0;
}

void check_grid(Checks check, const ops::TokenGrid& grid) {
  check.at_least("grid.first_image_position", grid.first_image_position, 0);
  check.at_least("grid.grid_cols", grid.grid_cols, 1);
}

bool has_work(Checks check, const ops::ShiftTokens& op) {
  check_grid(check, op.grid);
  check.at_least("length", op.length, 1);
  check("in", op.in).any_float().that(op.in.rows() % op.length == 0, "a whole number of sequences");
  check("out", op.out).type(op.in.type()).shape_of(op.in);
  return op.in.size() > 0;
}

bool has_work(Checks check, const ops::ShiftNewToken& op) {
  check_grid(check, op.grid);
  check.at_least("position", op.position, 0);
  check("x", op.x).any_float();
  check("history", op.history).type(op.x.type()).shape(op.x.rows() * op.grid.grid_cols, op.x.cols());
  return op.x.size() > 0;
}

bool pooling_has_work(Checks check, const char* name, const Tensor& rows, const Tensor& lengths,
                      const Tensor& means) {
  const int64_t batch = means.rows();
  check(name, rows)
      .fp32()
      .shape(rows.rows(), means.cols())
      .that(batch == 0 ? rows.rows() == 0 : rows.rows() >= batch && rows.rows() % batch == 0,
            "the same number of rows, at least 1, for each sample");
  if (lengths) check("lengths", lengths).int32().shape(1, batch);
  return means.size() > 0;
}

bool has_work(Checks check, const ops::MeanRows& op) {
  check("out", op.out).fp32();
  return pooling_has_work(check, "x", op.x, op.lengths, op.out);
}

bool has_work(Checks check, const ops::MeanRowsBackward& op) {
  check("d_out", op.d_out).fp32();
  return pooling_has_work(check, "d_x", op.d_x, op.lengths, op.d_out);
}

bool has_work(Checks check, const ops::DivideByMaximum& op) {
  check("x", op.x).fp32().no_empty_rows();
  check("out", op.out).fp32().shape_of(op.x);
  check.vector("maxima", op.maxima, op.x.rows());
  return op.x.size() > 0;
}

bool has_work(Checks check, const ops::DivideByMaximumBackward& op) {
  check("d_out", op.d_out).fp32();
  check("d_x", op.d_x).fp32().shape_of(op.d_out);
  check.vector("maxima", op.maxima, op.d_out.rows());
  return op.d_out.size() > 0;
}

template <class Normalizing>
bool normalizing_has_work(Checks check, const Normalizing& op) {
  const int64_t vectors = op.inverse_norms.cols();
  check.strided("out", op.out).any_float().no_empty_rows();
  check("inverse_norms", op.inverse_norms)
      .fp32()
      .shape(op.out.rows(), vectors)
      .that(vectors > 0 && op.out.cols() % vectors == 0, "of a width that divides out's");
  check.scalar("length.fixed", op.length.fixed, op.length.fixed > 0, "above 0");
  if (op.length.log_scale) check.vector("length.log_scale", op.length.log_scale, 1);
  return op.out.size() > 0;
}

bool has_work(Checks check, const ops::Normalize& op) {
  const bool work = normalizing_has_work(check, op);
  check.strided("x", op.x).type(op.out.type()).shape_of(op.out);
  return work;
}

bool has_work(Checks check, const ops::NormalizeBackward& op) {
  const bool work = normalizing_has_work(check, op);
  check.strided("d_out", op.d_out).type(op.out.type()).shape_of(op.out);
  check.strided("d_x", op.d_x).type(op.out.type()).shape_of(op.out);
  if (op.d_log_scale) check.vector("d_log_scale", op.d_log_scale, 1);
  return work;
}

}  // namespace

const char* name_of(const Operation& operation) { return kNames[operation.index()]; }

bool validate(const Operation& operation) {
  const OperandChecks check(name_of(operation));
  return std::visit([&](const auto& op) { return has_work(check, op); }, operation);
}

}  // namespace dalle
