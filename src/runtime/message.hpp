#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

/// Packs results to send between ranks of one job, which share a byte order.
namespace dalle {

class MessageWriter {
 public:
  template <class Plain>
    requires std::is_arithmetic_v<Plain>
  void put(Plain value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }

  /// A string, or a vector of numbers.
  template <class Sequence>
    requires std::is_arithmetic_v<typename Sequence::value_type>
  void put(const Sequence& values) {
    put(values.size());
    bytes_.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(values[0]));
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

class MessageReader {
 public:
  explicit MessageReader(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  template <class Value>
  Value take() {
    Value value{};
    if constexpr (std::is_arithmetic_v<Value>) {
      take_bytes(&value, sizeof(value));
    } else {
      value.resize(take<std::size_t>());
      take_bytes(value.data(), value.size() * sizeof(value[0]));
    }
    return value;
  }

 private:
  void take_bytes(void* out, std::size_t count) {
    if (count > 0) std::memcpy(out, rest_.data(), count);
    rest_.remove_prefix(count);
  }

  std::string_view rest_;
};

}  // namespace dalle
