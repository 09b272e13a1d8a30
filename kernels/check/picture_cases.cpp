#include "check/catalogue.hpp"
#include "check/elements.hpp"

namespace dalle::check {
namespace {

using enum DType;

Operation group_norm(Operands& make, const Setup& setup) {
  // Far from zero, a variance taken as the mean square less the squared mean has no digits left.
  const bool far = setup.has("far from zero");
  const Tolerance tolerance = far ? Tolerance{.term_size = 1000} : kProducts;
  const Tensor in =
      source(make, "in", setup, setup.fp32(), tolerance, setup.spoiled({.mean = far ? 1000 : 0.5}));
  return ops::GroupNorm{in,
                        make.input("gain", setup.per_column()),
                        make.input("bias", setup.per_column()),
                        setup.has("in place") ? in : make.output("out", setup.fp32(), tolerance),
                        Setup::parts_of(setup.rows),
                        setup.cols % 32 == 0 ? 32 : Setup::parts_of(setup.cols),
                        0.01F,
                        setup.has("swish")};
}

Layout enlarged(const Setup& setup) { return {fp32, 4 * setup.rows, setup.cols}; }

Operation upsample(Operands& make, const Setup& setup) {
  return ops::Upsample{make.input("in", setup.fp32(), setup.spoiled()),
                       make.output("out", enlarged(setup), kExact), Setup::parts_of(setup.rows)};
}

Operation max_pool(Operands& make, const Setup& setup) {
  Values values = setup.spoiled();
  // A NaN in each place of a square.
  for (int64_t pixel = 0; !setup.finite && pixel < 4 * setup.rows; ++pixel)
    values.planted.emplace_back(pixel * (setup.cols + 1), kNaN);
  return ops::MaxPool{make.input("in", enlarged(setup), values), make.output("out", setup.fp32(), kExact),
                      2 * Setup::parts_of(setup.rows)};
}

/// The sweep's rows give the number of pictures, and its columns their shape.
Operation normalize_pixels(Operands& make, const Setup& setup) {
  const int64_t patch = setup.has("patches") ? setup.cols % 7 + 2 : 1;
  const bool vit = setup.has("class token");
  const ops::PatchLayout layout{patch * (setup.cols % 5 + 1), setup.cols / 3 % 4 + 1, patch, vit ? 1 : 0,
                                vit};
  const bool bytes = !setup.has("fp32 pixels");
  return ops::NormalizePixels{
      make.input("pixels", {bytes ? uint8 : fp32, setup.rows * layout.side * layout.side, layout.channels},
                 bytes ? Values{.mean = 128, .deviation = 80} : setup.spoiled()),
      make.output("out", {setup.type, setup.rows * layout.rows(), layout.cols()}),
      layout,
      {0.48F, 0.45F, 0.4F, 0.1F},
      {0.26F, 0.3F, 0.5F, 2}};
}

}  // namespace

void add_picture_cases(Catalogue& all) {
  add_sweep(all, {"GroupNorm", group_norm, 4, {"swish", "in place", "far from zero"}, {fp32}});
  add_sweep(all, {"Upsample", upsample, 2, {}, {fp32}});
  add_sweep(all, {"MaxPool", max_pool, 2, {}, {fp32}});
  add_sweep(all, {"NormalizePixels", normalize_pixels, 2, {"patches", "class token", "fp32 pixels"}});
}

}  // namespace dalle::check
