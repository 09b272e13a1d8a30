#pragma once

#include "models/transformer/transformer.hpp"
#include "tasks/training/objective.hpp"

/// What the ranks' devices can do and hold.
namespace dalle::tasks {

/// The precision that `key` names, or else the devices' own. Throws InputError if one lacks it. Collective.
DType choose_precision(const Context& context, const config::Settings& settings, const std::string& key);

/// Throws InputError if a device cannot compute this model's attention. Collective.
void try_attention(const Context& context, const models::TransformerConfig& config);

/// Throws InputError, "SUBJECT does not fit: ...", unless every rank can still take so much of its device and
/// of the host's memory. The subject names the key or the file. Collective.
void require_room(const Context& context, const std::string& subject, int64_t device_bytes,
                  int64_t host_bytes = 0);

/// Where the weights of a frozen model go, so that `working_bytes` of the device stay free: where [zero]
/// says, or else in the first of these that fits: whole, sharded, in host memory, in zero.nvme_path. Throws
/// InputError if none does. Collective.
zero::EngineOptions frozen_placement(const Context& context, const config::Settings& settings,
                                     nn::ParameterSet& parameters, DType precision, int64_t working_bytes);

/// The device memory that such an engine takes, with the weights that are on their way to the layers.
int64_t frozen_device_bytes(const Context& context, nn::ParameterSet& parameters,
                            const zero::EngineOptions& options);

/// Whether every rank has host memory for a copy of its piece of the state. Not with swap files. Collective.
bool has_room_for_snapshot(const Context& context, const zero::Engine& engine);

/// The least of what the ranks can still take, less a reserve for the back ends' scratch space. Collective.
int64_t spare_bytes(const Context& context);

}  // namespace dalle::tasks
