#include "kernels/ops/image_checks.hpp"

#include <algorithm>

namespace dalle {
namespace {

/// Each convolution has a tensor of the input's shape, one of the weight's and one of the output's.
bool convolution_has_work(Checks check, const ops::ConvolutionShape& shape, const Operand& in,
                          const Operand& weight, const Operand& out) {
  check.at_least("shape.batch", shape.batch, 0);
  check.at_least("shape.in_channels", shape.in_channels, 1);
  check.at_least("shape.out_channels", shape.out_channels, 1);
  check.at_least("shape.kernel", shape.kernel, 1);
  check.at_least("shape.stride", shape.stride, 1);
  check.at_least("shape.padding", shape.padding, 0);
  check.at_least("shape.extra_padding", shape.extra_padding, 0);
  const int64_t least_side = std::max<int64_t>(shape.kernel - 2 * shape.padding - shape.extra_padding, 1);
  check.at_least("shape.height", shape.height, least_side);
  check.at_least("shape.width", shape.width, least_side);
  in.shape(shape.batch * shape.height * shape.width, shape.in_channels);
  weight.shape(shape.out_channels, shape.in_channels * shape.kernel * shape.kernel);
  out.shape(shape.batch * shape.out_height() * shape.out_width(), shape.out_channels);
  return shape.batch > 0;
}

template <class Gumbel>
void check_gumbel(Checks check, const Gumbel& op) {
  check("logits", op.logits).fp32().no_empty_rows();
  check.scalar("temperature", op.temperature, op.temperature > 0, "above 0");
}

}  // namespace

bool has_work(Checks check, const ops::Convolution& op) {
  if (op.bias) check.vector("bias", op.bias, op.shape.out_channels);
  check("in", op.in).any_float();
  return convolution_has_work(check, op.shape, check("in", op.in),
                              check("weight", op.weight).type(op.in.type()), check("out", op.out).fp32());
}

bool has_work(Checks check, const ops::ConvolutionBackwardInput& op) {
  check("d_out", op.d_out).any_float();
  return convolution_has_work(check, op.shape, check("d_in", op.d_in).fp32(),
                              check("weight", op.weight).type(op.d_out.type()), check("d_out", op.d_out));
}

bool has_work(Checks check, const ops::ConvolutionBackwardWeight& op) {
  check("in", op.in).any_float();
  return convolution_has_work(check, op.shape, check("in", op.in), check("d_weight", op.d_weight).fp32(),
                              check("d_out", op.d_out).type(op.in.type()));
}

bool has_work(Checks check, const ops::GumbelSoftmax& op) {
  check_gumbel(check, op);
  check("out", op.out).fp32().shape_of(op.logits);
  check("divergences", op.divergences).fp32().shape(1, op.logits.rows());
  return op.logits.size() > 0;
}

bool has_work(Checks check, const ops::GumbelSoftmaxBackward& op) {
  check_gumbel(check, op);
  check("d_out", op.d_out).fp32().shape_of(op.logits);
  check("d_logits", op.d_logits).fp32().shape_of(op.logits);
  return op.logits.size() > 0;
}

bool has_work(Checks check, const ops::PixelLoss& op) {
  check("prediction", op.prediction).fp32();
  check("target", op.target).fp32().shape_of(op.prediction);
  check("losses", op.losses).fp32().shape_of(op.prediction);
  if (op.d_prediction) check("d_prediction", op.d_prediction).fp32().shape_of(op.prediction);
  return op.prediction.size() > 0;
}

bool has_work(Checks check, const ops::GroupNorm& op) {
  check.at_least("batch", op.batch, op.in.rows() > 0 ? 1 : 0);
  check.at_least("groups", op.groups, 1);
  check.scalar("epsilon", op.epsilon, op.epsilon > 0, "above 0");
  check("in", op.in)
      .fp32()
      .that(op.batch == 0 || op.in.rows() % op.batch == 0, "a whole number of pictures")
      .that(op.in.cols() % op.groups == 0, "a whole number of groups wide");
  check.vector("gain", op.gain, op.in.cols());
  check.vector("bias", op.bias, op.in.cols());
  check("out", op.out).fp32().shape_of(op.in);
  return op.in.size() > 0;
}

bool has_work(Checks check, const ops::Upsample& op) {
  check.at_least("width", op.width, 1);
  check("in", op.in).fp32().that(op.in.rows() % op.width == 0, "a whole number of lines");
  check("out", op.out).fp32().shape(4 * op.in.rows(), op.in.cols());
  return op.in.size() > 0;
}

bool has_work(Checks check, const ops::MaxPool& op) {
  check.scalar("width", static_cast<double>(op.width), op.width > 0 && op.width % 2 == 0, "even and above 0");
  check("in", op.in).fp32().that(op.in.rows() % (2 * op.width) == 0, "an even number of lines");
  check("out", op.out).fp32().shape(op.in.rows() / 4, op.in.cols());
  return op.in.size() > 0;
}

bool has_work(Checks check, const ops::NormalizePixels& op) {
  const ops::PatchLayout& layout = op.layout;
  check.at_least("layout.channels", layout.channels, 1);
  check.at_most("layout.channels", layout.channels, ops::kMostPixelChannels);
  check.at_least("layout.patch", layout.patch, 1);
  check.at_least("layout.blank_rows", layout.blank_rows, 0);
  check.scalar("layout.side", static_cast<double>(layout.side),
               layout.side > 0 && layout.side % layout.patch == 0, "a whole number of patches");
  const int64_t batch = op.pixels.rows() / (layout.side * layout.side);
  check("pixels", op.pixels)
      .type(DType::uint8, DType::fp32)
      .shape(batch * layout.side * layout.side, layout.channels);
  check("out", op.out).any_float().shape(batch * layout.rows(), layout.cols());
  return batch > 0;
}

}  // namespace dalle
