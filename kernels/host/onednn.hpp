#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include "base/portable.hpp"

/// What the files that call oneDNN share.
namespace dalle::host::onednn {

using Layout = dnnl::memory::desc;

inline const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

/// The size of a Scratch that holds it.
inline std::int64_t floats_in(const Layout& memory) {
  return static_cast<std::int64_t>(ceil_div(memory.get_size(), sizeof(float)));
}

/// Version 3 of oneDNN describes a primitive in one step, and version 2 in two.
template <class Primitive, class... Hint>
auto describer(const dnnl::post_ops& afterwards, const Hint&... hint) {
  return [&](const auto&... arguments) {
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(afterwards);
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
    return typename Primitive::primitive_desc(engine(), arguments..., hint..., attributes);
#else
    return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), attributes, engine(),
                                              hint...);
#endif
  };
}

}  // namespace dalle::host::onednn
