#include "cuda_sim/grid.hpp"

#include <array>
#include <boost/context/fiber.hpp>
#include <cstring>
#include <vector>

#include "cuda_sim/builtins.hpp"
#include "cuda_sim/memory.hpp"
#include "cuda_sim/settings.hpp"
#include "cuda_sim/shared_memory.hpp"

namespace dalle::cuda_sim {
namespace {

using boost::context::fiber;

/// A stack that runs one thread after another. A kernel in which no thread waits needs only one.
struct Worker {
  fiber suspended;
};

struct DeferredCopy {
  void* shared;
  const void* global;
  int bytes;
  int source_bytes;
  int group;
};

struct Thread {
  uint3 index{};
  Worker* worker = nullptr;  // from its start to its exit
  int committed_groups = 0;
  std::vector<DeferredCopy> copies;
};

struct Meeting {
  const char* instruction = nullptr;
  WarpAction action = nullptr;
  unsigned mask = 0;
};

struct Warp {
  unsigned present = 0;
  unsigned ready = 0;
  unsigned meeting = 0;
  std::array<Meeting, kLanes> meetings;
  std::array<void*, kLanes> blocks;
};

struct Barrier {
  int arrived = 0;
  int votes = 0;
  int result = 0;
  const char* file = nullptr;
  int line = 0;
};

const Grid* grid = nullptr;
bool backward = false;
std::array<Thread, kMostThreads> threads;
std::array<Warp, kMostThreads / kLanes> warps;
int thread_count = 0;
int exited = 0;
int current = 0;
unsigned ready_warps = 0;
Barrier barrier;

Worker host;
Worker* leaving = nullptr;
std::vector<Worker*> idle_workers;

std::string place(const char* file, int line) { return std::string(file) + ":" + std::to_string(line); }

int first_in_order(unsigned bits) { return backward ? 31 - std::countl_zero(bits) : std::countr_zero(bits); }

void make_all_ready() {
  for (int warp = 0; warp * kLanes < thread_count; ++warp) {
    warps[warp].ready = warps[warp].present;
    ready_warps |= 1U << warp;
  }
}

[[noreturn]] void report_deadlock() {
  for (const Warp& warp : warps) {
    if (warp.meeting == 0) continue;
    fault(std::string("divergent warp: not every lane in the mask reaches ") +
          warp.meetings[std::countr_zero(warp.meeting)].instruction);
  }
  fault("divergent barrier: " + std::to_string(exited) + " threads exited while the others wait at " +
        place(barrier.file, barrier.line));
}

/// Makes the next ready thread the current one. False when the block is done.
bool choose_next() {
  if (ready_warps == 0) {
    if (exited < thread_count) report_deadlock();
    return false;
  }
  const int warp = first_in_order(ready_warps);
  const int chosen = first_in_order(warps[warp].ready);
  warps[warp].ready &= ~(1U << chosen);
  if (warps[warp].ready == 0) ready_warps &= ~(1U << warp);
  current = warp * kLanes + chosen;
  threadIdx = threads[current].index;
  return true;
}

void switch_worker(Worker* from, Worker* to) {
  leaving = from;
  fiber resumer = std::move(to->suspended).resume();
  leaving->suspended = std::move(resumer);
}

[[noreturn]] void work(Worker* self) {
  for (;;) {
    threads[current].worker = self;
    grid->thread_body();
    Thread& thread = threads[current];
    thread.worker = nullptr;
    thread.copies.clear();
    thread.committed_groups = 0;
    ++exited;
    Worker* next = choose_next() ? threads[current].worker : &host;
    if (next == nullptr) continue;
    idle_workers.push_back(self);
    switch_worker(self, next);
  }
}

/// Stacks that are never freed. Their tops are staggered, or all would compete for the same cache lines.
struct Stacks {
  static boost::context::stack_context allocate() {
    constexpr std::size_t kBytes = std::size_t{256} << 10;
    static std::size_t count = 0;
    std::byte* bottom = reserve_pages(2 * kBytes) + kBytes;
    open_pages(bottom, kBytes);
    boost::context::stack_context stack;
    stack.size = kBytes - count++ * 3 % 64 * 256;
    stack.sp = bottom + stack.size;
    return stack;
  }
  static void deallocate(boost::context::stack_context&) {}
};

Worker* take_worker() {
  if (!idle_workers.empty()) {
    Worker* worker = idle_workers.back();
    idle_workers.pop_back();
    return worker;
  }
  auto* worker = new Worker;
  worker->suspended = fiber(std::allocator_arg, Stacks{}, [worker](fiber&& resumer) -> fiber {
    leaving->suspended = std::move(resumer);
    work(worker);
  });
  return worker;
}

/// Returns when the calling thread has been made ready and its turn has come.
void suspend() {
  Worker* self = threads[current].worker;
  choose_next();
  Worker* next = threads[current].worker;
  if (next != self) switch_worker(self, next != nullptr ? next : take_worker());
}

uint3 unflatten(std::uint64_t index, dim3 extent) {
  return {static_cast<unsigned>(index % extent.x), static_cast<unsigned>(index / extent.x % extent.y),
          static_cast<unsigned>(index / extent.x / extent.y)};
}

std::string describe(uint3 index) {
  return std::to_string(index.x) + "," + std::to_string(index.y) + "," + std::to_string(index.z);
}

}  // namespace

void run_grid(const Grid& launched) {
  grid = &launched;
  backward = settings().backward;
  gridDim = launched.blocks;
  blockDim = launched.threads;
  thread_count = blockDim.x * blockDim.y * blockDim.z;
  for (Warp& warp : warps) warp.present = 0;
  for (int thread = 0; thread < thread_count; ++thread) {
    threads[thread].index = unflatten(thread, blockDim);
    warps[thread / kLanes].present |= 1U << thread % kLanes;
  }

  const std::uint64_t blocks = std::uint64_t{gridDim.x} * gridDim.y * gridDim.z;
  for (std::uint64_t block = 0; block < blocks; ++block) {
    blockIdx = unflatten(backward ? blocks - 1 - block : block, gridDim);
    open_shared_memory(launched.shared_bytes);
    exited = 0;
    make_all_ready();
    choose_next();
    switch_worker(&host, take_worker());
    close_shared_memory();
  }
  check_margins();
  grid = nullptr;
}

bool kernel_is_running() { return grid != nullptr; }

std::string running_thread() {
  std::string launch = "kernel launched at " + place(grid->origin.file_name(), grid->origin.line());
  if (exited == thread_count) return launch;
  return launch + ", block " + describe(blockIdx) + ", thread " + describe(threadIdx);
}

int lane() { return current % kLanes; }

int block_barrier(bool predicate, const char* file, int line) {
  if (barrier.arrived++ == 0) {
    barrier.file = file;
    barrier.line = line;
  } else if (line != barrier.line || (file != barrier.file && std::strcmp(file, barrier.file) != 0)) {
    fault("divergent barrier: threads wait at " + place(barrier.file, barrier.line) + " and " +
          place(file, line));
  }
  barrier.votes += predicate ? 1 : 0;
  if (barrier.arrived == thread_count) {
    barrier = {.result = barrier.votes};
    make_all_ready();
  }
  suspend();
  return barrier.result;
}

void warp_rendezvous(const char* instruction, void* block, WarpAction action, unsigned mask) {
  Warp& warp = warps[current / kLanes];
  const int self = lane();
  mask &= warp.present;
  if ((mask >> self & 1U) == 0) fault(std::string(instruction) + ": the calling lane is not in the mask");
  warp.meetings[self] = {instruction, action, mask};
  warp.blocks[self] = block;
  warp.meeting |= 1U << self;

  if ((warp.meeting & mask) == mask) {
    std::array<void*, kLanes> blocks{};
    for (int other = 0; other < kLanes; ++other) {
      if ((mask >> other & 1U) == 0) continue;
      const Meeting& theirs = warp.meetings[other];
      if (theirs.action != action || theirs.mask != mask ||
          (theirs.instruction != instruction && std::strcmp(theirs.instruction, instruction) != 0)) {
        fault(std::string("divergent warp: ") + instruction + " meets another mask or " + theirs.instruction);
      }
      blocks[other] = warp.blocks[other];
    }
    action(blocks.data());
    warp.meeting &= ~mask;
    warp.ready |= mask;
    ready_warps |= 1U << current / kLanes;
  }
  suspend();
}

void defer_copy(void* shared, const void* global, int bytes, int source_bytes) {
  if ((bytes != 4 && bytes != 8 && bytes != 16) || source_bytes < 0 || source_bytes > bytes) {
    fault("cp.async cannot fill " + std::to_string(bytes) + " bytes from " + std::to_string(source_bytes));
  }
  check_shared("cp.async", shared, bytes, bytes);
  if (source_bytes > 0) check_global("cp.async", global, source_bytes, bytes);
  std::memset(shared, kPoison, bytes);
  Thread& thread = threads[current];
  thread.copies.push_back({shared, global, bytes, source_bytes, thread.committed_groups});
}

void commit_copies() { ++threads[current].committed_groups; }

void wait_for_copies(int groups_left) {
  Thread& thread = threads[current];
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < thread.committed_groups - groups_left; ++copy) {
    std::memset(copy->shared, 0, copy->bytes);
    if (copy->source_bytes > 0) std::memcpy(copy->shared, copy->global, copy->source_bytes);
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

}  // namespace dalle::cuda_sim
