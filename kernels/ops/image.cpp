#include "kernels/ops/image.hpp"

#include <algorithm>

#include "kernels/ops/operand_checks.hpp"

namespace dalle::ops {
namespace {

/// Each convolution has a tensor of the input's shape, one of the weight's and one of the output's.
bool convolution_has_work(Checks check, const ConvolutionShape& shape, const Operand& in,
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

double convolution_flops(const ConvolutionShape& shape) {
  return 2 * static_cast<double>(shape.batch * shape.out_height() * shape.out_width()) *
         static_cast<double>(shape.in_channels * shape.out_channels * shape.kernel * shape.kernel);
}

}  // namespace

bool Convolution::has_work(Checks check) const {
  if (bias) check.vector("bias", bias, shape.out_channels);
  check("in", in).any_float();
  return convolution_has_work(check, shape, check("in", in), check("weight", weight).type(in.type()),
                              check("out", out).fp32());
}

Cost Convolution::cost() const { return {convolution_flops(shape)}; }

bool ConvolutionBackwardInput::has_work(Checks check) const {
  check("d_out", d_out).any_float();
  return convolution_has_work(check, shape, check("d_in", d_in).fp32(),
                              check("weight", weight).type(d_out.type()), check("d_out", d_out));
}

Cost ConvolutionBackwardInput::cost() const { return {convolution_flops(shape)}; }

bool ConvolutionBackwardWeight::has_work(Checks check) const {
  check("in", in).any_float();
  return convolution_has_work(check, shape, check("in", in), check("d_weight", d_weight).fp32(),
                              check("d_out", d_out).type(in.type()));
}

Cost ConvolutionBackwardWeight::cost() const { return {convolution_flops(shape)}; }

bool GumbelSoftmax::has_work(Checks check) const {
  check_gumbel(check, *this);
  check("out", out).fp32().shape_of(logits);
  check("divergences", divergences).fp32().shape(1, logits.rows());
  return logits.size() > 0;
}

bool GumbelSoftmaxBackward::has_work(Checks check) const {
  check_gumbel(check, *this);
  check("d_out", d_out).fp32().shape_of(logits);
  check("d_logits", d_logits).fp32().shape_of(logits);
  return logits.size() > 0;
}

bool PixelLoss::has_work(Checks check) const {
  check("prediction", prediction).fp32();
  check("target", target).fp32().shape_of(prediction);
  check("losses", losses).fp32().shape_of(prediction);
  if (d_prediction) check("d_prediction", d_prediction).fp32().shape_of(prediction);
  return prediction.size() > 0;
}

bool GroupNorm::has_work(Checks check) const {
  check.at_least("batch", batch, in.rows() > 0 ? 1 : 0);
  check.at_least("groups", groups, 1);
  check.scalar("epsilon", epsilon, epsilon > 0, "above 0");
  check("in", in)
      .fp32()
      .that(batch == 0 || in.rows() % batch == 0, "a whole number of pictures")
      .that(in.cols() % groups == 0, "a whole number of groups wide");
  check.vector("gain", gain, in.cols());
  check.vector("bias", bias, in.cols());
  check("out", out).fp32().shape_of(in);
  return in.size() > 0;
}

bool Upsample::has_work(Checks check) const {
  check.at_least("width", width, 1);
  check("in", in).fp32().that(in.rows() % width == 0, "a whole number of lines");
  check("out", out).fp32().shape(4 * in.rows(), in.cols());
  return in.size() > 0;
}

bool MaxPool::has_work(Checks check) const {
  check.scalar("width", static_cast<double>(width), width > 0 && width % 2 == 0, "even and above 0");
  check("in", in).fp32().that(in.rows() % (2 * width) == 0, "an even number of lines");
  check("out", out).fp32().shape(in.rows() / 4, in.cols());
  return in.size() > 0;
}

bool NormalizePixels::has_work(Checks check) const {
  check.at_least("layout.channels", layout.channels, 1);
  check.at_most("layout.channels", layout.channels, kMostPixelChannels);
  check.at_least("layout.patch", layout.patch, 1);
  check.at_least("layout.blank_rows", layout.blank_rows, 0);
  check.scalar("layout.side", static_cast<double>(layout.side),
               layout.side > 0 && layout.side % layout.patch == 0, "a whole number of patches");
  const int64_t batch = pixels.rows() / (layout.side * layout.side);
  check("pixels", pixels)
      .type(DType::uint8, DType::fp32)
      .shape(batch * layout.side * layout.side, layout.channels);
  check("out", out).any_float().shape(batch * layout.rows(), layout.cols());
  return batch > 0;
}

}  // namespace dalle::ops
