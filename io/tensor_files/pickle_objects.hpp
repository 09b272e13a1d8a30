#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/tensor_files/python_value.hpp"
#include "io/tensor_files/storage.hpp"

namespace dalle::io {

/// Gives the storage that a PyTorch file keeps under `key`, outside its pickle.
using FindStorage = std::function<std::shared_ptr<const Storage>(
    const std::string& key, const ElementType& type, std::int64_t elements)>;

/// The objects of a pickle while it is read, when they can still change and refer to each other in circles.
/// Where Python would call a function, this makes a record of the call, except for the few functions that
/// stand for tensors and dictionaries.
class PickleObjects {
 public:
  using Kind = PythonValue::Kind;

  struct Object {
    Kind kind = Kind::none;
    /// Of a scalar or tensor, and of any other object once it is finished.
    std::optional<PythonValue> value;
    std::string class_name;
    std::vector<Object*> items;
    std::vector<Object*> entries;  ///< Keys and values in turn.
    std::shared_ptr<const Storage> storage;
    std::int64_t storage_first = 0;
    int height = 0;
    bool visiting = false;
  };

  explicit PickleObjects(FindStorage find_storage) : find_storage_(std::move(find_storage)) {}

  /// Counts work against the limit for one pickle.
  void spend(std::size_t steps);

  Object* scalar(PythonValue value);
  Object* container(Kind kind, std::vector<Object*> items = {});
  Object* global(const std::string& module, const std::string& name);
  Object* call(const Object* function, const Object* arguments);
  Object* persistent(const Object* id);
  void set_state(Object* object, Object* state);

  /// A reference to an enclosing object becomes None.
  PythonValue finish(Object* object, int depth = 0);

  /// Throws InputError for a container.
  static const PythonValue& scalar_of(const Object* object);

 private:
  Object* tensor(const Object* arguments);

  FindStorage find_storage_;
  std::deque<Object> objects_;
  std::size_t steps_ = 0;
};

}  // namespace dalle::io
