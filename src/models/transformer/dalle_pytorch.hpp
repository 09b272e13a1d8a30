#pragma once

#include <string>

#include "models/transformer/transformer.hpp"

/// DALLE-pytorch's transformer, which its DALLE and its CLIP share. `name` is its place in the state_dict.
namespace dalle::models {

BlockArchitecture dalle_pytorch_blocks(const std::string& name, const TransformerConfig& config,
                                       bool qk_norm = false);

/// The module that holds a layer's attention.
std::string dalle_pytorch_attention_name(const std::string& name, const TransformerConfig& config,
                                         int64_t layer);

}  // namespace dalle::models
