#pragma once

#include "runtime/backend.hpp"

/// For tests that run on every rank of a job. They must not return early on some ranks only.
namespace dalle::test {

comm::World& world();
/// The CPU, or the GPUs of the module that DALLE_HPC_CUDA_MODULE names.
const Backend& backend();

}  // namespace dalle::test
