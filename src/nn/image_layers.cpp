#include "nn/image_layers.hpp"

#include <utility>

namespace dalle::nn {
namespace {

void slide(Device& device, bool backwards, const Tensor& from, const Tensor& weight, const Tensor& to,
           const ops::ConvolutionShape& shape) {
  if (backwards) {
    device.run(ops::ConvolutionBackwardInput{.d_out = from, .weight = weight, .d_in = to, .shape = shape});
  } else {
    device.run(ops::Convolution{.in = from, .weight = weight, .out = to, .shape = shape});
  }
}

Maps convolve_without_bias(Pass& pass, const Maps& x, const Parameter& weight,
                           const ConvolutionOptions& options) {
  const ops::ConvolutionShape shape = ordinary_shape(x, options);
  const bool transposed = options.transposed;
  const int64_t side = transposed ? shape.height : shape.out_height();
  const Var operand = pass.operand(x.pixels);
  Var y = pass.activation(DType::fp32, shape.batch * side * side, options.out);
  slide(pass.device(), transposed, operand.value, pass.weight(weight), y.value, shape);

  pass.record({weight},
              [&pass, operand, weight, shape, transposed, to_x = x.pixels.gradient, from_y = y.gradient] {
                Device& device = pass.device();
                const Tensor d_y = pass.as_type(from_y.take(device), pass.precision());
                if (to_x) {
                  const Tensor d_x = device.empty(DType::fp32, operand.value.rows(), operand.value.cols());
                  slide(device, !transposed, d_y, pass.weight(weight), d_x, shape);
                  to_x.add(device, d_x);
                }
                device.run(ops::ConvolutionBackwardWeight{.in = transposed ? d_y : operand.value,
                                                          .d_out = transposed ? operand.value : d_y,
                                                          .d_weight = pass.gradient(weight),
                                                          .shape = shape});
              });
  return {std::move(y), side};
}

}  // namespace

ops::ConvolutionShape ordinary_shape(const Maps& x, const ConvolutionOptions& options) {
  const int64_t side =
      options.transposed ? (x.side - 1) * options.stride + options.kernel - 2 * options.padding : x.side;
  return {.batch = x.batch(),
          .height = side,
          .width = side,
          .in_channels = options.transposed ? options.out : options.in,
          .out_channels = options.transposed ? options.in : options.out,
          .kernel = options.kernel,
          .stride = options.stride,
          .padding = options.padding,
          .extra_padding = options.extra_padding};
}

Convolution add_convolution(ParameterSet& parameters, int unit, const std::string& name,
                            const ConvolutionOptions& options, Suffixes suffixes) {
  const int64_t leading = options.transposed ? options.in : options.out;
  const int64_t second = options.transposed ? options.out : options.in;
  const Init init = fan_in_init(second * options.kernel * options.kernel);
  return {parameters.add_matrix(unit, name + suffixes.weight,
                                {leading, second, options.kernel, options.kernel}, init, 3),
          parameters.add_vector(name + suffixes.bias, {options.out}, init), options};
}

Maps convolve(Pass& pass, const Maps& x, const Convolution& convolution) {
  const ConvolutionOptions& options = convolution.options;
  const bool pointwise =
      options.kernel == 1 && options.stride == 1 && options.padding == 0 && !options.transposed;
  Maps y = pointwise ? Maps{project_to_fp32(pass, x.pixels, convolution.weight), x.side}
                     : convolve_without_bias(pass, x, convolution.weight, options);
  return {add_bias(pass, std::move(y.pixels), convolution.bias, options.relu), y.side};
}

Var gumbel_softmax(Pass& pass, const Var& logits, const Noise& noise, float temperature,
                   ops::Relaxation relaxation, const LossTerm& divergence) {
  Var y = pass.activation(DType::fp32, logits.value.rows(), logits.value.cols());
  const Tensor divergences = pass.device().empty(DType::fp32, 1, logits.value.rows());
  pass.device().run(ops::GumbelSoftmax{.logits = logits.value,
                                       .out = y.value,
                                       .divergences = divergences,
                                       .noise = noise,
                                       .temperature = temperature,
                                       .relaxation = relaxation});
  pass.device().run(ops::Sum{.in = divergences, .total = divergence.total});

  pass.record({}, [&pass, logits, noise, temperature, relaxation, divergence, from_y = y.gradient] {
    const Tensor gradient = from_y.take(pass.device());
    pass.device().run(ops::GumbelSoftmaxBackward{.logits = logits.value,
                                                 .d_out = gradient,
                                                 .d_logits = gradient,
                                                 .noise = noise,
                                                 .temperature = temperature,
                                                 .relaxation = relaxation,
                                                 .divergence_scale = divergence.gradient_scale});
    logits.gradient.add(pass.device(), gradient);
  });
  return y;
}

void pixel_loss(Pass& pass, const Var& prediction, const Tensor& target, bool smooth_l1,
                const LossTerm& loss) {
  Device& device = pass.device();
  const Tensor losses = device.empty(DType::fp32, target.rows(), target.cols());
  const Tensor d_prediction =
      pass.training() ? device.empty(DType::fp32, target.rows(), target.cols()) : Tensor();
  device.run(ops::PixelLoss{.prediction = prediction.value,
                            .target = target,
                            .losses = losses,
                            .d_prediction = d_prediction,
                            .smooth_l1 = smooth_l1,
                            .gradient_scale = loss.gradient_scale});
  device.run(ops::Sum{.in = losses, .total = loss.total});
  prediction.gradient.add(device, d_prediction);
}

}  // namespace dalle::nn
