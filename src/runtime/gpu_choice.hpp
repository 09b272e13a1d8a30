#pragma once

#include <string>

#include "comm/cuda_module.hpp"
#include "comm/world.hpp"

namespace dalle {

/// Whether SLURM has granted a GPU or the machine shows signs of one, usable or not.
bool machine_has_gpu();

/// Loads the file that DALLE_HPC_CUDA_MODULE names, or else libdalle_hpc_cuda.so from beside the program or
/// the library path. It stays loaded. Throws Error with the cause.
const comm::CudaModule& load_cuda_module();

/// Which of the `visible` GPUs this rank takes: by local rank, whether each rank sees one GPU or all of them.
/// Collective. Throws InputError on every rank if two would share one.
int choose_gpu(const comm::World& world, const std::vector<comm::Gpu>& visible);

}  // namespace dalle
