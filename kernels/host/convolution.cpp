#include <array>
#include <map>
#include <tuple>
#include <unordered_map>

#include "base/error.hpp"
#include "kernels/host/compute.hpp"
#include "kernels/host/fast_convolution.hpp"
#include "kernels/host/float_rows.hpp"
#include "kernels/host/onednn.hpp"

namespace dalle::host {
namespace {

using Tag = dnnl::memory::format_tag;
using onednn::describer;
using onednn::engine;
using onednn::floats_in;
using onednn::Layout;
using ops::ConvolutionShape;

/// The three tensors of a convolution, in fp32. A pass computes one of them, or its gradient, from the
/// others.
struct Operands {
  Tensor in;
  Tensor weight;
  Tensor out;
  Tensor bias;  // optional; this and `accumulate` are for the forward pass
  bool accumulate = false;
};

enum class Pass { forward, backward_input, backward_weight };

Layout layout(const dnnl::memory::dims& sizes, Tag tag) { return {sizes, dnnl::memory::data_type::f32, tag}; }

/// One pass for one shape. Pictures stay channels-last; weights are copied to the order that oneDNN likes.
class Plan {
 public:
  Plan(Pass pass, const ConvolutionShape& shape, bool biased, bool accumulate)
      : pass_(pass),
        in_(layout({shape.batch, shape.in_channels, shape.height, shape.width}, Tag::nhwc)),
        out_(layout({shape.batch, shape.out_channels, shape.out_height(), shape.out_width()}, Tag::nhwc)),
        bias_(biased ? layout({shape.out_channels}, Tag::x) : Layout()) {
    const dnnl::memory::dims sizes{shape.out_channels, shape.in_channels, shape.kernel, shape.kernel};
    const dnnl::memory::dims strides{shape.stride, shape.stride};
    const dnnl::memory::dims before(2, shape.padding);
    const dnnl::memory::dims after(2, shape.padding + shape.extra_padding);
    dnnl::post_ops afterwards;
    if (accumulate) afterwards.append_sum(1.0F);
    const Layout any = layout(sizes, Tag::any);
    const auto direct = dnnl::algorithm::convolution_direct;
    const auto forward = describer<dnnl::convolution_forward>(afterwards)(
        dnnl::prop_kind::forward_training, direct, in_, any, bias_, out_, strides, before, after);
    const auto adopt = [&](const dnnl::primitive_desc& description, const Layout& weight) {
      convolution_ = dnnl::primitive(description);
      scratchpad_ = description.scratchpad_desc();
      packed_weight_ = weight;
    };
    if (pass == Pass::forward) {
      adopt(forward, forward.weights_desc());
    } else if (pass == Pass::backward_input) {
      const auto backward = describer<dnnl::convolution_backward_data>(afterwards, forward)(
          direct, in_, any, out_, strides, before, after);
      adopt(backward, backward.weights_desc());
    } else {
      const auto backward = describer<dnnl::convolution_backward_weights>(afterwards, forward)(
          direct, in_, any, out_, strides, before, after);
      adopt(backward, backward.diff_weights_desc());
    }
    weight_ = layout(sizes, Tag::oihw);
    using Reorder = dnnl::reorder::primitive_desc;
    reorder_ =
        dnnl::reorder(pass == Pass::backward_weight ? Reorder(engine(), packed_weight_, engine(), weight_)
                                                    : Reorder(engine(), weight_, engine(), packed_weight_));
  }

  void run(const Operands& operands) const {
    const Scratch packed_memory(floats_in(packed_weight_));
    const Scratch scratchpad_memory(floats_in(scratchpad_));
    const dnnl::memory in(in_, engine(), operands.in.data());
    const dnnl::memory out(out_, engine(), operands.out.data());
    const dnnl::memory scratchpad(scratchpad_, engine(), scratchpad_memory.data());
    dnnl::memory packed(packed_weight_, engine(), packed_memory.data());
    dnnl::stream stream(engine());
    const auto convolve = [&](int in_role, int weight_role, int out_role) {
      std::unordered_map<int, dnnl::memory> arguments{
          {in_role, in}, {weight_role, packed}, {out_role, out}, {DNNL_ARG_SCRATCHPAD, scratchpad}};
      if (operands.bias)
        arguments.emplace(DNNL_ARG_BIAS, dnnl::memory(bias_, engine(), operands.bias.data()));
      convolution_.execute(stream, arguments);
      stream.wait();
    };
    if (pass_ == Pass::backward_weight) {
      convolve(DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST);
      const Scratch gradient(operands.weight.size());
      dnnl::memory plain(weight_, engine(), gradient.data());
      reorder_.execute(stream, packed, plain);
      stream.wait();
      add_floats(gradient.data(), operands.weight.data<float>(), operands.weight.size());
      return;
    }
    dnnl::memory plain(weight_, engine(), operands.weight.data());
    reorder_.execute(stream, plain, packed);
    if (pass_ == Pass::forward) {
      convolve(DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST);
    } else {
      convolve(DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST);
    }
  }

 private:
  Pass pass_;
  Layout in_;
  Layout out_;
  Layout bias_;
  Layout weight_;
  Layout packed_weight_;
  Layout scratchpad_;
  dnnl::primitive convolution_;
  dnnl::reorder reorder_;
};

void convolve_fp32(Pass pass, const ConvolutionShape& shape, const Operands& operands) {
  static thread_local std::map<std::tuple<Pass, std::array<int64_t, 9>, bool, bool>, Plan> plans;
  const std::array key{shape.batch,  shape.height, shape.width,   shape.in_channels,  shape.out_channels,
                       shape.kernel, shape.stride, shape.padding, shape.extra_padding};
  const bool biased = static_cast<bool>(operands.bias);
  try {
    plans.try_emplace({pass, key, biased, operands.accumulate}, pass, shape, biased, operands.accumulate)
        .first->second.run(operands);
  } catch (const dnnl::error& error) {
    throw Error("oneDNN could not convolve " + operands.in.describe() + " with " +
                operands.weight.describe() + ": " + error.what());
  }
}

/// Widens 16-bit pictures a few at a time, which bounds the scratch memory.
void convolve(Pass pass, const ConvolutionShape& shape, const Operands& operands) {
  constexpr int64_t kMostWidened = int64_t{1} << 22;
  const int64_t in_rows = shape.height * shape.width;
  const int64_t out_rows = shape.out_height() * shape.out_width();
  const bool all_fp32 = operands.in.type() == DType::fp32 && operands.out.type() == DType::fp32;
  const int64_t picture_size = in_rows * shape.in_channels + out_rows * shape.out_channels;
  const int64_t group = all_fp32 ? shape.batch : std::max<int64_t>(1, kMostWidened / picture_size);
  const FloatMatrix weight(operands.weight);
  for (int64_t first = 0; first < shape.batch; first += group) {
    ConvolutionShape part = shape;
    part.batch = std::min(group, shape.batch - first);
    const FloatMatrix in(operands.in.row_range(first * in_rows, part.batch * in_rows));
    const FloatMatrix out(operands.out.row_range(first * out_rows, part.batch * out_rows));
    convolve_fp32(pass, part,
                  {in.tensor(), weight.tensor(), out.tensor(), operands.bias, operands.accumulate});
  }
}

}  // namespace

void compute(const ops::Convolution& op) {
  const ConvolutionShape& shape = op.shape;
  const auto whole_panels = [](int64_t channels) { return channels >= 32 && channels % 16 == 0; };
  if (op.fast && op.in.type() == DType::fp32 && whole_panels(shape.in_channels) &&
      whole_panels(shape.out_channels)) {
    if (shape.stride > 1) return convolve_by_taps(op);
    if (shape.kernel == 3 && shape.padding == 1 && shape.extra_padding == 0) return convolve_by_winograd(op);
  }
  convolve(Pass::forward, op.shape, {op.in, op.weight, op.out, op.bias, op.accumulate});
  // oneDNN's own ReLU would turn a NaN into zero.
  if (op.relu) compute(ops::Combine{.a = op.out, .out = op.out, .relu = true});
}

void compute(const ops::ConvolutionBackwardInput& op) {
  convolve(Pass::backward_input, op.shape, {op.d_in, op.weight, op.d_out});
}

void compute(const ops::ConvolutionBackwardWeight& op) {
  convolve(Pass::backward_weight, op.shape, {op.in, op.d_weight, op.d_out});
}

}  // namespace dalle::host
