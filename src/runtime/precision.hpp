#pragma once

#include <string>
#include <string_view>

#include "config/settings.hpp"
#include "runtime/context.hpp"

/// What the ranks' devices can compute.
namespace dalle {

DType precision_named(std::string_view name);

/// The precision that `key` names, or else the devices' own. Throws InputError if one lacks it. Collective.
DType choose_precision(const Context& context, const config::Settings& settings, const std::string& key);

/// Throws InputError if a device cannot compute attention with such heads. Collective.
void try_attention(const Context& context, int64_t dim_head);

}  // namespace dalle
