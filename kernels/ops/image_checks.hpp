#pragma once

#include "kernels/ops/image.hpp"
#include "kernels/ops/operand_checks.hpp"

/// The part of `validate` that is about pictures.
namespace dalle {

bool has_work(Checks check, const ops::Convolution& op);
bool has_work(Checks check, const ops::ConvolutionBackwardInput& op);
bool has_work(Checks check, const ops::ConvolutionBackwardWeight& op);
bool has_work(Checks check, const ops::GumbelSoftmax& op);
bool has_work(Checks check, const ops::GumbelSoftmaxBackward& op);
bool has_work(Checks check, const ops::PixelLoss& op);
bool has_work(Checks check, const ops::GroupNorm& op);
bool has_work(Checks check, const ops::Upsample& op);
bool has_work(Checks check, const ops::MaxPool& op);
bool has_work(Checks check, const ops::NormalizePixels& op);

}  // namespace dalle
