#include "io/tensor_files/pickle_reader.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "io/tensor_files/pickle_opcodes.hpp"

namespace dalle::io {
namespace {

using Kind = PythonValue::Kind;
using Object = PickleObjects::Object;

constexpr std::size_t kLongestLine = 1024;

/// Python's stack machine for pickles.
class Unpickler {
 public:
  Unpickler(ByteCursor& bytes, const FindStorage& find_storage)
      : bytes_(bytes), start_(bytes.position()), objects_(find_storage) {}

  PythonValue run() {
    for (Opcode opcode = next(); opcode != Opcode::stop; opcode = next()) {
      objects_.spend(1);
      if (!(make_scalar(opcode) || make_container(opcode) || make_object(opcode) || rearrange(opcode)))
        fail("the unknown instruction " + std::to_string(static_cast<int>(opcode)));
    }
    return objects_.finish(pop());
  }

 private:
  Opcode next() { return static_cast<Opcode>(bytes_.number(1)); }

  bool make_scalar(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case none:
        return push_scalar({});
      case true_value:
        return push_scalar(true);
      case false_value:
        return push_scalar(false);
      case int1:
        return push_scalar(bytes_.number(1));
      case int2:
        return push_scalar(bytes_.number(2));
      case int4:
        return push_integer(bytes_.take(4));
      case long1:
        return push_integer(counted(1));
      case long4:
        return push_integer(counted(4));
      case real:
        return push_scalar(std::bit_cast<double>(__builtin_bswap64(bytes_.number(8))));
      case short_text:
      case short_old_string:
        return push_scalar(counted(1));
      case text:
      case old_string:
        return push_scalar(counted(4));
      case text8:
        return push_scalar(counted(8));
      case short_bytes:
        return push_scalar(PythonValue::bytes(counted(1)));
      case bytes:
        return push_scalar(PythonValue::bytes(counted(4)));
      case bytes8:
      case byte_array:
        return push_scalar(PythonValue::bytes(counted(8)));
      default:
        return false;
    }
  }

  bool make_container(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case empty_list:
      case empty_set:
        return push(objects_.container(Kind::list));
      case empty_dict:
        return push(objects_.container(Kind::dict));
      case empty_tuple:
        return push(objects_.container(Kind::tuple));
      case tuple1:
        return push(objects_.container(Kind::tuple, pop(1)));
      case tuple2:
        return push(objects_.container(Kind::tuple, pop(2)));
      case tuple3:
        return push(objects_.container(Kind::tuple, pop(3)));
      case tuple:
      case frozen_set:
        return push(objects_.container(Kind::tuple, pop_to_mark()));
      case append:
        return add_to_top(Kind::list, pop(1));
      case appends:
      case add_items:
        return add_to_top(Kind::list, pop_to_mark());
      case set_item:
        return add_to_top(Kind::dict, pop(2));
      case set_items:
        return add_to_top(Kind::dict, pop_to_mark());
      default:
        return false;
    }
  }

  bool make_object(Opcode opcode) {
    using enum Opcode;
    if (opcode == persistent_id) return push(objects_.persistent(pop()));
    if (opcode == global) {
      const std::string module = line();
      return push(objects_.global(module, line()));
    }
    if (opcode == new_object_with_keywords) {
      const std::vector<Object*> parts = pop(3);
      return push(objects_.call(parts[0], parts[1]));
    }
    if (opcode != stack_global && opcode != reduce && opcode != new_object && opcode != build) return false;
    Object* second = pop();
    Object* first = pop();
    if (opcode == stack_global)
      return push(
          objects_.global(PickleObjects::scalar_of(first).text(), PickleObjects::scalar_of(second).text()));
    if (opcode != build) return push(objects_.call(first, second));
    objects_.set_state(first, second);
    return push(first);
  }

  bool rearrange(Opcode opcode) {
    switch (opcode) {
      case Opcode::protocol:
        bytes_.skip(1);
        break;
      case Opcode::frame:
        bytes_.skip(8);
        break;
      case Opcode::mark:
        marks_.push_back(stack_.size());
        break;
      case Opcode::discard:
        pop();
        break;
      case Opcode::discard_to_mark:
        pop_to_mark();
        break;
      case Opcode::duplicate:
        push(top());
        break;
      case Opcode::put:
        remember(bytes_.number(1));
        break;
      case Opcode::long_put:
        remember(bytes_.number(4));
        break;
      case Opcode::memoize:
        remember(std::ssize(memo_));
        break;
      case Opcode::get:
        recall(bytes_.number(1));
        break;
      case Opcode::long_get:
        recall(bytes_.number(4));
        break;
      default:
        return false;
    }
    return true;
  }

  [[noreturn]] void fail(const std::string& what) const {
    throw InputError("it is damaged: its pickle has " + what + " before byte " +
                     std::to_string(bytes_.position()));
  }

  std::string counted(int length_bytes) {
    const std::int64_t length = bytes_.number(length_bytes);
    if (length <= bytes_.left())
      limits::kPickleBytes.check_so_far("its pickle", bytes_.position() - start_ + length);
    return bytes_.take(length);
  }

  std::string line() {
    std::string text;
    for (std::string letter = bytes_.take(1); letter != "\n"; letter = bytes_.take(1)) {
      text += letter;
      if (text.size() > kLongestLine) fail("an endless name");
    }
    return text;
  }

  bool push(Object* object) {
    stack_.push_back(object);
    return true;
  }

  bool push_scalar(PythonValue value) { return push(objects_.scalar(std::move(value))); }

  /// From two's complement of any length.
  bool push_integer(const std::string& digits) {
    if (digits.size() > sizeof(std::int64_t)) return push(objects_.global("builtins", "int"));
    std::int64_t value = !digits.empty() && static_cast<signed char>(digits.back()) < 0 ? -1 : 0;
    std::memcpy(&value, digits.data(), digits.size());
    return push_scalar(value);
  }

  Object* top() const {
    if (stack_.empty()) fail("an instruction without operands");
    return stack_.back();
  }

  Object* pop() { return pop(1).front(); }

  std::vector<Object*> pop(std::size_t count) {
    if (count > stack_.size()) fail("an instruction without operands");
    std::vector<Object*> taken(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return taken;
  }

  std::vector<Object*> pop_to_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) fail("a sequence without a start");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  /// A record takes both items and entries, since its class may derive from list or dict.
  bool add_to_top(Kind kind, const std::vector<Object*>& more) {
    Object* target = top();
    if ((target->kind != kind && target->kind != Kind::record) ||
        (kind == Kind::dict && more.size() % 2 != 0))
      fail("items that fit no container");
    std::vector<Object*>& held = kind == Kind::dict ? target->entries : target->items;
    held.insert(held.end(), more.begin(), more.end());
    return true;
  }

  void remember(std::int64_t number) { memo_[number] = top(); }

  void recall(std::int64_t number) {
    const auto found = memo_.find(number);
    if (found == memo_.end()) fail("a reference to nothing");
    push(found->second);
  }

  ByteCursor& bytes_;
  std::int64_t start_;
  PickleObjects objects_;
  std::vector<Object*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::int64_t, Object*> memo_;
};

}  // namespace

PythonValue read_pickle(ByteCursor& bytes, const FindStorage& find_storage) {
  return Unpickler(bytes, find_storage).run();
}

}  // namespace dalle::io
