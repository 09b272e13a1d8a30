#include "compat/importing.hpp"

#include "base/error.hpp"
#include "compat/stored_model.hpp"
#include "config/text.hpp"
#include "io/hdf5/hdf5.hpp"

namespace dalle {

io::Attributes model_attributes(config::Task task, const SettingValues& values) {
  auto settings = config::Settings::from_toml("task = \"" + std::string(task_name(task)) + "\"\n");
  for (const auto& [key, value] : values) settings.set(key, value);
  return {
      {stored::kConfig, settings.to_toml()}, {stored::kKind, model_kind(task)}, {stored::kStep, int64_t{0}}};
}

config::Settings recorded_settings(const io::Attributes& attributes, const std::string& name) {
  const auto found = attributes.find(stored::kConfig);
  const std::string* text = found == attributes.end() ? nullptr : std::get_if<std::string>(&found->second);
  if (text == nullptr) throw InputError(name + " records no settings");
  return config::Settings::from_toml(*text, name);
}

io::TensorMap checked_weights(const io::TensorMap& tensors, const nn::ParameterSet& parameters) {
  io::TensorMap left = tensors;
  const auto expect = [&](const std::string& name, const nn::Shape& shape) {
    check_shape(name, take_tensor(left, name), shape);
  };
  for (const nn::Unit& unit : parameters.units()) {
    for (const nn::NamedTensor& tensor : unit.tensors) expect(tensor.name, tensor.shape);
  }
  for (const nn::Buffer& buffer : parameters.buffers()) expect(buffer.name, buffer.shape);
  if (!left.empty())
    throw InputError("the model has no place for the tensor " + config::printable(left.begin()->first));
  return io::with_prefix(tensors, stored::kWeights);
}

void check_shape(const std::string& name, const io::TensorView& tensor, const nn::Shape& needed) {
  if (tensor.shape() == needed) return;
  throw InputError("the tensor " + name + " has shape " + io::hdf5::describe(tensor.shape()) +
                   ", but the model needs " + io::hdf5::describe(needed));
}

void add_warning(io::ModelView& view, const std::string& warning) {
  auto& all =
      std::get<std::string>(view.attributes.try_emplace(stored::kWarning, std::string()).first->second);
  all += (all.empty() ? "" : "; ") + warning;
}

io::TensorView take_tensor(io::TensorMap& tensors, const std::string& name) {
  auto node = tensors.extract(name);
  if (node.empty()) throw InputError("the tensor " + name + " is missing");
  return std::move(node.mapped());
}

}  // namespace dalle
