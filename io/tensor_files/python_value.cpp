#include "io/tensor_files/python_value.hpp"

#include <optional>

#include "base/error.hpp"
#include "base/limits.hpp"

namespace dalle::io {
namespace {

using Kind = PythonValue::Kind;

constexpr std::size_t kLongestExcerpt = 60;

[[noreturn]] void refuse(const PythonValue& value, const char* expected) {
  throw InputError(std::string("expected ") + expected + ", but found " + value.describe());
}

bool is_module(const PythonValue& value) {
  return value.kind() == Kind::record && value.find("_modules") != nullptr;
}

/// TorchScript keeps tensors and submodules as plain attributes.
bool is_script_module(const PythonValue& value) { return value.class_name().starts_with("__torch__."); }

/// One value may be referred to many times, so a small pickle can describe a vast tree.
void collect(const PythonValue& value, const std::string& prefix, std::int64_t& spent, TensorMap& tensors) {
  const bool in_module = is_module(value);
  for (const auto& [key, entry] : value.entries()) {
    const std::string name = key.kind() == Kind::text ? key.text() : key.describe();
    spent += std::ssize(prefix) + std::ssize(name) + 64;
    if (entry.kind() == Kind::record) spent += std::ssize(entry.entries());
    limits::kTensorNames.check_so_far("it", spent);
    if (in_module) {
      if (name == "_parameters" || name == "_buffers" || name == "_modules")
        collect(entry, prefix, spent, tensors);
    } else if (entry.kind() == Kind::tensor) {
      tensors.insert_or_assign(prefix + name, entry.tensor());
    } else if (entry.kind() == Kind::dict || is_module(entry) || is_script_module(entry)) {
      collect(entry, prefix + name + ".", spent, tensors);
    }
  }
}

}  // namespace

struct PythonValue::Node {
  Kind kind = Kind::none;
  std::int64_t integer = 0;
  double real = 0;
  std::string text;
  Items items;
  Entries entries;
  std::optional<TensorView> tensor;
};

PythonValue::PythonValue(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}
PythonValue::PythonValue() : PythonValue(Node{}) {}
PythonValue::PythonValue(bool value) : PythonValue(Node{.kind = Kind::flag, .integer = value}) {}
PythonValue::PythonValue(std::int64_t value) : PythonValue(Node{.kind = Kind::integer, .integer = value}) {}
PythonValue::PythonValue(double value) : PythonValue(Node{.kind = Kind::real, .real = value}) {}
PythonValue::PythonValue(std::string value)
    : PythonValue(Node{.kind = Kind::text, .text = std::move(value)}) {}
PythonValue::PythonValue(TensorView value)
    : PythonValue(Node{.kind = Kind::tensor, .tensor = std::move(value)}) {}

PythonValue PythonValue::bytes(std::string value) {
  return PythonValue(Node{.kind = Kind::bytes, .text = std::move(value)});
}
PythonValue PythonValue::list(Items items) {
  return PythonValue(Node{.kind = Kind::list, .items = std::move(items)});
}
PythonValue PythonValue::tuple(Items items) {
  return PythonValue(Node{.kind = Kind::tuple, .items = std::move(items)});
}
PythonValue PythonValue::dict(Entries entries) {
  return PythonValue(Node{.kind = Kind::dict, .entries = std::move(entries)});
}
PythonValue PythonValue::state_dict(const TensorMap& tensors) {
  return dict({tensors.begin(), tensors.end()});
}
PythonValue PythonValue::record(std::string class_name, Items arguments, Entries state) {
  return PythonValue(Node{.kind = Kind::record,
                          .text = std::move(class_name),
                          .items = std::move(arguments),
                          .entries = std::move(state)});
}

Kind PythonValue::kind() const { return node_->kind; }

bool PythonValue::flag() const {
  if (kind() != Kind::flag && kind() != Kind::integer) refuse(*this, "True or False");
  return node_->integer != 0;
}

std::int64_t PythonValue::integer() const {
  if (kind() != Kind::integer) refuse(*this, "a whole number");
  return node_->integer;
}

double PythonValue::real() const {
  if (kind() == Kind::integer) return static_cast<double>(node_->integer);
  if (kind() != Kind::real) refuse(*this, "a number");
  return node_->real;
}

const std::string& PythonValue::text() const {
  if (kind() != Kind::text && kind() != Kind::bytes) refuse(*this, "a string");
  return node_->text;
}

const TensorView& PythonValue::tensor() const {
  if (!node_->tensor) refuse(*this, "a tensor");
  return *node_->tensor;
}

const PythonValue::Items& PythonValue::items() const { return node_->items; }
const PythonValue::Entries& PythonValue::entries() const { return node_->entries; }

const std::string& PythonValue::class_name() const {
  static const std::string kNoName;
  return kind() == Kind::record ? node_->text : kNoName;
}

const PythonValue* PythonValue::find(std::string_view key) const {
  // As in Python, the last of equal keys wins.
  for (auto entry = entries().rbegin(); entry != entries().rend(); ++entry) {
    if (entry->first.kind() == Kind::text && entry->first.text() == key) return &entry->second;
  }
  return nullptr;
}

const PythonValue& PythonValue::at(std::string_view key) const {
  const PythonValue* value = find(key);
  if (value == nullptr) throw InputError("it has no entry '" + std::string(key) + "'");
  return *value;
}

std::string PythonValue::describe() const {
  switch (kind()) {
    case Kind::none:
      return "None";
    case Kind::flag:
      return flag() ? "True" : "False";
    case Kind::integer:
      return std::to_string(integer());
    case Kind::real:
      return std::to_string(real());
    case Kind::text:
      return "'" + text().substr(0, kLongestExcerpt) + "'";
    case Kind::bytes:
      return "bytes";
    case Kind::list:
      return "a list";
    case Kind::tuple:
      return "a tuple";
    case Kind::dict:
      return "a dictionary";
    case Kind::tensor:
      return "a tensor";
    case Kind::record:
      break;
  }
  return "an object of class " + class_name().substr(0, kLongestExcerpt);
}

TensorMap tensors_of(const PythonValue& value) {
  TensorMap tensors;
  std::int64_t spent = 0;
  collect(value, "", spent, tensors);
  return tensors;
}

}  // namespace dalle::io
