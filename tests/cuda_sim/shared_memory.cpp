#include "cuda_sim/shared_memory.hpp"

#include <array>
#include <cstring>

#include "base/portable.hpp"
#include "cuda_sim/hooks.hpp"
#include "cuda_sim/memory.hpp"
#include "cuda_sim/settings.hpp"

namespace dalle::cuda_sim {
namespace {

// Each array has a slot of its own, and ends at the pages that part it from the next.
constexpr std::size_t kSlots = 32;
constexpr std::size_t kSlotBytes = std::size_t{1} << 20;
constexpr std::size_t kOpenBytes = kSlotBytes / 2;
constexpr std::size_t kMarginBytes = 128;

struct Array {
  const void* identity;
  std::byte* first;
  std::size_t bytes;
};

std::byte* arena = nullptr;
std::array<Array, kSlots> arrays;  // the dynamic one comes first
std::size_t array_count = 0;
std::size_t static_bytes = 0;

std::byte* slot_end(std::size_t slot) { return arena + slot * kSlotBytes + kOpenBytes; }

void* add_array(const void* identity, std::size_t bytes, std::size_t alignment) {
  if (array_count == kSlots) fault("the simulator holds at most 31 static shared arrays");
  const std::size_t padded = round_up(bytes, alignment);
  std::byte* first = slot_end(array_count) - padded;
  std::memset(first - kMarginBytes, kPoison, kMarginBytes + padded);
  arrays[array_count++] = {identity, first, bytes};
  return first;
}

}  // namespace

void open_shared_memory(std::size_t dynamic_bytes) {
  if (arena == nullptr) {
    arena = reserve_pages(kSlots * kSlotBytes);
    for (std::size_t slot = 0; slot < kSlots; ++slot) open_pages(arena + slot * kSlotBytes, kOpenBytes);
  }
  array_count = 0;
  static_bytes = 0;
  add_array(nullptr, dynamic_bytes, 128);
}

void close_shared_memory() {
  for (std::size_t slot = 0; slot < array_count; ++slot) {
    const Array& array = arrays[slot];
    const std::byte* end = array.first + array.bytes;
    if (!is_poison(array.first - kMarginBytes, kMarginBytes) || !is_poison(end, slot_end(slot) - end)) {
      fault("out-of-bounds write next to " + std::to_string(array.bytes) + " bytes of shared memory");
    }
  }
}

bool near_shared_memory(const void* address) {
  return arena != nullptr && overlap(address, 1, arena, kSlots * kSlotBytes);
}

void* dynamic_shared() { return arrays[0].first; }

void* static_shared(const void* identity, std::size_t bytes) {
  for (std::size_t slot = 1; slot < array_count; ++slot) {
    if (arrays[slot].identity == identity) return arrays[slot].first;
  }
  static_bytes += round_up<std::size_t>(bytes, 16);
  const std::size_t limit = settings().card.shared_bytes_per_block;
  if (static_bytes > kPlainSharedBytes || static_bytes + arrays[0].bytes > limit) {
    fault(std::to_string(static_bytes) + " static and " + std::to_string(arrays[0].bytes) +
          " dynamic bytes of shared memory are past the card's limit");
  }
  return add_array(identity, bytes, 16);
}

void check_shared(const char* instruction, const void* address, std::size_t bytes, std::size_t alignment) {
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0) {
    fault(std::string(instruction) + ": misaligned access to shared memory");
  }
  const auto* first = static_cast<const std::byte*>(address);
  for (std::size_t slot = 0; slot < array_count; ++slot) {
    if (first >= arrays[slot].first && first + bytes <= arrays[slot].first + arrays[slot].bytes) return;
  }
  fault(std::string(instruction) + ": out-of-bounds access to shared memory");
}

}  // namespace dalle::cuda_sim
