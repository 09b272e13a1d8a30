#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/tensor_files/tensor_view.hpp"

namespace dalle::io {

/// What a pickle describes, as inert data. An instance of any class is a record: its name, the arguments of
/// its constructor as items, and its state as entries. Copies are cheap.
class PythonValue {
 public:
  enum class Kind { none, flag, integer, real, text, bytes, list, tuple, dict, tensor, record };
  using Items = std::vector<PythonValue>;
  using Entries = std::vector<std::pair<PythonValue, PythonValue>>;

  PythonValue();
  PythonValue(bool value);
  PythonValue(std::int64_t value);
  PythonValue(int value) : PythonValue(std::int64_t{value}) {}
  PythonValue(double value);
  PythonValue(std::string value);
  PythonValue(const char* value) : PythonValue(std::string(value)) {}
  PythonValue(TensorView value);
  static PythonValue bytes(std::string value);
  static PythonValue list(Items items);
  static PythonValue tuple(Items items);
  static PythonValue dict(Entries entries);
  static PythonValue state_dict(const TensorMap& tensors);
  static PythonValue record(std::string class_name, Items arguments, Entries state);

  Kind kind() const;
  bool is_none() const { return kind() == Kind::none; }

  /// These throw InputError for a value of another kind. An integer also serves as a flag or a real, and
  /// bytes as text.
  bool flag() const;
  std::int64_t integer() const;
  double real() const;
  const std::string& text() const;
  const TensorView& tensor() const;

  /// These are empty for a kind that has none.
  const Items& items() const;
  const Entries& entries() const;
  /// Such as "dall_e.encoder.Encoder".
  const std::string& class_name() const;

  /// The entry under a key of text, or null.
  const PythonValue* find(std::string_view key) const;
  /// Throws InputError without one.
  const PythonValue& at(std::string_view key) const;

  /// For messages: a scalar as Python shows it, and otherwise "a list", "a tensor" and so on.
  std::string describe() const;

 private:
  struct Node;
  explicit PythonValue(Node node);
  std::shared_ptr<const Node> node_;
};

/// The tensors in a state dict, or those that state_dict() gives for a pickled torch.nn.Module. Nested
/// dictionaries add their keys and a dot to the names, and whatever is no tensor is passed over.
TensorMap tensors_of(const PythonValue& value);

}  // namespace dalle::io
