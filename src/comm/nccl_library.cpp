#include "comm/nccl_library.hpp"

#include <dlfcn.h>

#include <string>

#include "base/error.hpp"

namespace dalle::comm {
namespace {

void* or_throw(void* found) {
  if (found != nullptr) return found;
  throw Error(std::string("several GPUs need NCCL 2.14 or later, which does not load (") + dlerror() +
              "); load its module, or add its folder to LD_LIBRARY_PATH");
}

NcclLibrary load() {
  void* const file = or_throw(dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL));
  NcclLibrary library;
#define DALLE_NCCL_FIND(name) \
  library.name = reinterpret_cast<decltype(library.name)>(or_throw(dlsym(file, #name)));
  DALLE_NCCL_FUNCTIONS(DALLE_NCCL_FIND)
  return library;
}

}  // namespace

const NcclLibrary& nccl() {
  static const NcclLibrary library = load();
  return library;
}

}  // namespace dalle::comm
