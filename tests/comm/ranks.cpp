#include "comm/ranks.hpp"

#include <gtest/gtest.h>

#include <cstdlib>

namespace dalle::test {
namespace {

comm::World* the_world = nullptr;
const Backend* the_backend = nullptr;

}  // namespace

comm::World& world() { return *the_world; }
const Backend& backend() { return *the_backend; }

}  // namespace dalle::test

int main(int argc, char** argv) {
  using namespace dalle;
  testing::InitGoogleTest(&argc, argv);
  comm::World world;
  world.set_stall_seconds(300);
  const bool simulated = std::getenv("DALLE_HPC_CUDA_MODULE") != nullptr;
  const Backend backend = open_backend(world, {simulated ? DeviceChoice::cuda : DeviceChoice::cpu});
  test::the_world = &world;
  test::the_backend = &backend;
  return RUN_ALL_TESTS();
}
