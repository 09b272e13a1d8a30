#include "compat/vqgan_yaml.hpp"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "compat/pretrained_vaes.hpp"
#include "config/text.hpp"
#include "io/fs/file.hpp"
#include "io/fs/file_system.hpp"
#include "io/hdf5/hdf5.hpp"

namespace dalle {
namespace {

namespace fs = std::filesystem;
using Numbers = std::vector<int64_t>;

/// A mapping, and the keys that lead to it.
struct Section {
  YAML::Node node;
  std::string prefix;

  bool has(const std::string& key) const { return node.IsMap() && node[key] && !node[key].IsNull(); }

  Section operator[](const std::string& key) const {
    if (!has(key)) throw InputError("it has no " + prefix + key + ", so it does not describe a VQGAN");
    return {node[key], prefix + key + "."};
  }

  template <class Value>
  Value get(const std::string& key, const char* expected) const {
    try {
      return (*this)[key].node.as<Value>();
    } catch (const YAML::BadConversion&) {
      throw InputError(prefix + key + " must be " + expected);
    }
  }
  int64_t integer(const std::string& key) const { return get<int64_t>(key, "a whole number"); }
  Numbers integers(const std::string& key) const { return get<Numbers>(key, "a list of whole numbers"); }

  [[noreturn]] void disagree(const std::string& key, const std::string& stated,
                             const std::string& found) const {
    throw InputError(prefix + key + " is " + stated + ", but the weights have " + found +
                     ": it belongs to another model");
  }
  void expect(const std::string& key, int64_t found) const {
    if (integer(key) != found) disagree(key, std::to_string(integer(key)), std::to_string(found));
  }
};

void check_class(const Section& model, bool gumbel) {
  const auto target = model.get<std::string>("target", "the name of a class");
  const std::string name = target.substr(target.rfind('.') + 1);
  if (name != "VQModel" && name != "GumbelVQ")
    throw InputError("model.target is " + config::excerpt(target) +
                     "; only VQModel and GumbelVQ can be read");
  if (gumbel != (name == "GumbelVQ")) model.disagree("target", name, gumbel ? "GumbelVQ's" : "VQModel's");
}

void check_levels(const Section& sizes, const models::VqganConfig& found) {
  const Numbers stated = sizes.integers("attn_resolutions");
  Numbers multiples;
  Numbers attended;
  bool agrees = true;
  int64_t side = sizes.integer("resolution");
  for (const models::VqganConfig::Level& level : found.levels) {
    multiples.push_back(level.width / found.first_width);
    if (level.attention) attended.push_back(side);
    agrees &= level.attention == (std::find(stated.begin(), stated.end(), side) != stated.end());
    side /= 2;
  }
  using io::hdf5::describe;
  if (sizes.integers("ch_mult") != multiples)
    sizes.disagree("ch_mult", describe(sizes.integers("ch_mult")), describe(multiples));
  if (!agrees) sizes.disagree("attn_resolutions", describe(stated), describe(attended));
}

int64_t check(const Section& model, const models::VqganConfig& found) {
  check_class(model, found.gumbel);
  const Section params = model["params"];
  if (params.has("remap")) throw InputError("model.params.remap is set, and remapped codes cannot be read");
  params.expect("n_embed", found.num_tokens);
  params.expect("embed_dim", found.embed_dim);
  const Section sizes = params["ddconfig"];
  sizes.expect("in_channels", found.channels);
  sizes.expect("ch", found.first_width);
  sizes.expect("z_channels", found.z_channels);
  sizes.expect("num_res_blocks", found.num_res_blocks);
  check_levels(sizes, found);
  return sizes.integer("resolution");
}

}  // namespace

int64_t check_vqgan_yaml(const fs::path& path, const models::VqganConfig& found) {
  const std::string name = "vae.config: " + path.string();
  if (!io::path_exists(path)) throw InputError(name + " does not exist; " + where_to_get(stored::kVqgan));
  if (!io::is_file(path)) throw InputError(name + " is not a YAML file");
  limits::kYamlFile.check(name, io::status_of(path).size);
  try {
    return check(Section{YAML::Load(io::read_file(path)), ""}["model"], found);
  } catch (const YAML::Exception& error) {
    // The parser has no other words for its own limit.
    if (error.msg == YAML::ErrorMsg::BAD_FILE) throw InputError(name + " is nested too deeply");
    throw InputError(name + " is not YAML: line " + std::to_string(error.mark.line + 1) + ": " +
                     config::printable(error.msg));
  } catch (const InputError& error) {
    throw InputError(name + ": " + error.what());
  }
}

}  // namespace dalle
