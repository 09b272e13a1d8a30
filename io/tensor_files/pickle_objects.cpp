#include "io/tensor_files/pickle_objects.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/limits.hpp"

namespace dalle::io {
namespace {

using Object = PickleObjects::Object;

constexpr std::size_t kLongestName = 256;

Object* item(const Object* tuple, std::size_t index) {
  if (index >= tuple->items.size()) throw InputError("it is damaged: a call in its pickle lacks an argument");
  return tuple->items[index];
}

TensorView::Shape sizes_of(const Object* tuple) {
  TensorView::Shape sizes;
  for (const Object* size : tuple->items) {
    if (!limits::kTensorAxes.allows(sizes.size())) break;  // Enough to be refused.
    sizes.push_back(PickleObjects::scalar_of(size).integer());
  }
  return sizes;
}

void check_nesting(int levels) { limits::kPickleNesting.check_so_far("its pickle", levels); }

}  // namespace

void PickleObjects::spend(std::size_t steps) {
  steps_ += steps;
  limits::kPickleSteps.check_so_far("its pickle", steps_);
}

const PythonValue& PickleObjects::scalar_of(const Object* object) {
  if (!object->value)
    throw InputError("it is damaged: its pickle has an object in place of a number or name");
  return *object->value;
}

Object* PickleObjects::scalar(PythonValue value) {
  return &objects_.emplace_back(Object{.kind = value.kind(), .value = std::move(value)});
}

Object* PickleObjects::container(Kind kind, std::vector<Object*> items) {
  return &objects_.emplace_back(Object{.kind = kind, .items = std::move(items)});
}

Object* PickleObjects::global(const std::string& module, const std::string& name) {
  Object* object = container(Kind::record);
  object->class_name = module.substr(0, kLongestName) + "." + name.substr(0, kLongestName);
  return object;
}

Object* PickleObjects::call(const Object* function, const Object* arguments) {
  if (function->class_name == "torch._tensor._rebuild_from_type_v2") {
    function = item(arguments, 0);
    arguments = item(arguments, 2);
  }
  const std::string& name = function->class_name;
  if (name == "torch._utils._rebuild_tensor_v2" || name == "torch._utils._rebuild_tensor")
    return tensor(arguments);
  if (name.starts_with("torch._utils._rebuild_parameter")) return item(arguments, 0);

  spend(arguments->items.size());
  if (name == "collections.OrderedDict") {
    Object* dict = container(Kind::dict);
    for (const Object* pairs : arguments->items) {
      spend(pairs->items.size());
      for (const Object* pair : pairs->items)
        dict->entries.insert(dict->entries.end(), {item(pair, 0), item(pair, 1)});
    }
    return dict;
  }
  Object* record = container(Kind::record, arguments->items);
  record->class_name = name.ends_with("reg._reconstructor") ? item(arguments, 0)->class_name : name;
  return record;
}

Object* PickleObjects::tensor(const Object* arguments) {
  const Object* source = item(arguments, 0);
  const std::int64_t first = scalar_of(item(arguments, 1)).integer();
  if (!source->storage || first < 0 || first > source->storage->elements)
    throw InputError("it is damaged: a tensor lies in no storage");
  return scalar(view_of(source->storage, source->storage_first + first, sizes_of(item(arguments, 2)),
                        sizes_of(item(arguments, 3))));
}

// ("storage", type, key, device, elements[, (key, first, elements)]), or ("module", class, file, source).
Object* PickleObjects::persistent(const Object* id) {
  if (scalar_of(item(id, 0)).text() == "module") return item(id, 1);
  const std::string& type = item(id, 1)->class_name;
  Object* object = global("torch", "Storage");
  object->storage =
      find_storage_(scalar_of(item(id, 2)).text().substr(0, kLongestName),
                    element_type(type.substr(type.rfind('.') + 1)), scalar_of(item(id, 4)).integer());
  if (id->items.size() > 5 && item(id, 5)->kind == Kind::tuple) {
    object->storage_first =
        std::clamp<std::int64_t>(scalar_of(item(item(id, 5), 1)).integer(), -1, object->storage->elements);
  }
  return object;
}

void PickleObjects::set_state(Object* object, Object* state) {
  if (object->kind != Kind::record) return;  // Such as the versions of modules, which a state dict notes.
  // A class with slots gives two dictionaries.
  const std::vector<Object*> parts = state->kind == Kind::tuple ? state->items : std::vector{state};
  for (Object* part : parts) {
    spend(1 + part->entries.size());
    if (part->kind == Kind::dict) {
      object->entries.insert(object->entries.end(), part->entries.begin(), part->entries.end());
    } else {
      object->items.push_back(part);
    }
  }
}

PythonValue PickleObjects::finish(Object* object, int depth) {
  if (object->value) return *object->value;
  if (object->visiting) return {};
  check_nesting(depth);
  object->visiting = true;
  const auto finish_part = [&](Object* part) {
    PythonValue value = finish(part, depth + 1);
    // Parts that were finished earlier add to the height without adding to this recursion.
    if (!part->visiting) object->height = std::max(object->height, part->height + 1);
    return value;
  };
  PythonValue::Items items;
  items.reserve(object->items.size());
  for (Object* part : object->items) items.push_back(finish_part(part));
  PythonValue::Entries entries;
  for (std::size_t at = 0; at + 1 < object->entries.size(); at += 2) {
    PythonValue key = finish_part(object->entries[at]);
    entries.emplace_back(std::move(key), finish_part(object->entries[at + 1]));
  }
  check_nesting(object->height);
  object->visiting = false;
  object->value = object->kind == Kind::list    ? PythonValue::list(std::move(items))
                  : object->kind == Kind::tuple ? PythonValue::tuple(std::move(items))
                  : object->kind == Kind::dict
                      ? PythonValue::dict(std::move(entries))
                      : PythonValue::record(object->class_name, std::move(items), std::move(entries));
  return *object->value;
}

}  // namespace dalle::io
