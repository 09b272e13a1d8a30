#pragma once

#include <cstdio>
#include <string>

#include "cuda_sim/hooks.hpp"

namespace dalle::cuda_sim {

/// From now on a bad access by a kernel, or by the host to device memory, is reported as a fault.
void catch_bad_accesses();

/// For a call that the real library would refuse: prints why, and returns the status.
template <class Status>
Status refuse(Status status, const std::string& reason) {
  std::fprintf(stderr, "CUDA simulator refuses a call: %s\n", reason.c_str());
  return status;
}

}  // namespace dalle::cuda_sim
