#pragma once

#include <cstddef>
#include <cstdint>

namespace dalle::cuda_sim {

/// Memory that nobody has written holds this byte, which makes a NaN of every float type.
constexpr int kPoison = 0xFF;

enum class Space { device, pinned };

/// Null if device memory is used up. Device memory ends at a page that nobody may touch.
void* allocate(Space space, std::size_t bytes);
/// False unless `allocate` gave this address.
bool release(Space space, void* address);
std::int64_t device_bytes_held();

/// Makes ordinary memory count as pinned. False if some of it does already.
bool register_pages(const void* first, std::size_t bytes);
/// False unless `first` starts a registered range.
bool unregister_pages(const void* first);
std::size_t registered_bytes();

/// Whether the bytes lie within one allocation.
bool lies_in(Space space, const void* address, std::size_t bytes);
/// Also true just outside an allocation, where a kernel's pointer may rest.
bool near_an_allocation(const void* address);
bool overlap(const void* first, std::size_t first_bytes, const void* second, std::size_t second_bytes);

/// Faults if the bytes around a device allocation, which share its pages, have been written.
void check_margins();
bool is_poison(const std::byte* bytes, std::size_t count);

/// Reserves addresses that nobody may touch, and opens whole pages among them.
std::byte* reserve_pages(std::size_t bytes);
void open_pages(std::byte* first, std::size_t bytes);

/// Device memory can be touched only while one of these exists.
class DeviceAccess {
 public:
  DeviceAccess();
  ~DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
};

}  // namespace dalle::cuda_sim
