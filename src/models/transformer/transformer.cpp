#include "models/transformer/transformer.hpp"

#include <algorithm>

#include "base/timeline.hpp"
#include "nn/replay.hpp"

namespace dalle::models {
namespace {

constexpr int64_t kFirstDeepLayer = 18;

float initial_layer_scale(int64_t layer) {
  return layer < kFirstDeepLayer ? nn::kOrdinaryLayerScale : layer < 24 ? 1e-5F : 1e-6F;
}

}  // namespace

int64_t first_sharer(const std::vector<std::string>& ids, int64_t layer) {
  return ids.empty() ? layer : std::find(ids.begin(), ids.end(), ids[layer % std::ssize(ids)]) - ids.begin();
}

Transformer::Transformer(nn::ParameterSet& parameters, const std::string& name,
                         const TransformerConfig& config)
    : name_(name), config_(config) {
  for (int64_t number = 0; number < 2 * config.depth; ++number) {
    Branch branch{.number = number};
    const std::string prefix = branch_name(number);
    add_core(parameters, branch);
    branch.scale = parameters.add_vector(prefix + ".scale", {1, 1, config.dim},
                                         {nn::Init::constant, initial_layer_scale(branch.layer())});
    branch.norm = nn::add_layer_norm(parameters, prefix + ".fn.norm", config.dim);
    if (config.sandwich_norm)
      branch.norm_out = nn::add_layer_norm(parameters, prefix + ".fn.norm_out", config.dim);
    branch.dropout = branch.attends() ? config.attn_dropout : config.ff_dropout;
    branches_.push_back(branch);
  }
}

// Tensors have the names of DALLE-pytorch's state_dict, in which each wrapper module adds a ".fn".
std::string Transformer::branch_name(int64_t branch) const {
  const std::string layer = std::to_string(branch / 2);
  if (config_.reversible) return name_ + ".layers.blocks." + layer + (branch % 2 == 0 ? ".f.net" : ".g.net");
  return name_ + ".layers.layers." + layer + "." + std::to_string(branch % 2);
}

std::string Transformer::core_name(int64_t branch) const {
  return branch_name(branch) + (branch % 2 == 0 ? ".fn.fn.fn" : ".fn.fn") +
         (config_.shift_tokens ? ".fn.fn" : "");
}

void Transformer::add_core(nn::ParameterSet& parameters, Branch& branch) const {
  const int64_t dim = config_.dim;
  const int64_t inner = config_.heads * config_.dim_head;
  const std::string core = core_name(branch.number);
  const int64_t owner =
      first_sharer(branch.attends() ? config_.shared_attn_ids : config_.shared_ff_ids, branch.layer());
  if (owner != branch.layer()) {
    const Branch& first = branches_[2 * owner + branch.number % 2];
    branch.expand = first.expand;
    branch.contract = first.contract;
    for (const nn::Parameter& part :
         {first.expand.weight, first.expand.bias, first.contract.weight, first.contract.bias}) {
      if (!part) continue;
      const std::string& original = parameters.name_of(part);
      parameters.add_alias({core + original.substr(core_name(first.number).size()), original});
    }
    return;
  }
  const int unit = parameters.add_unit();
  if (branch.attends()) {
    branch.expand.weight =
        parameters.add_matrix(unit, core + ".to_qkv.weight", {3 * inner, dim}, nn::fan_in_init(dim));
    branch.contract = nn::add_linear(parameters, unit, core + ".to_out.0", inner, dim);
  } else {
    branch.expand = nn::add_linear(parameters, unit, core + ".net.0", dim, 8 * dim);
    branch.contract = nn::add_linear(parameters, unit, core + ".net.3", 4 * dim, dim);
  }
}

nn::Var Transformer::forward(nn::Pass& pass, nn::Var x, int64_t length, const Attend& attend,
                             const Shift& shift) const {
  std::vector<nn::Coupling> couplings;
  couplings.reserve(branches_.size());
  for (const Branch& branch : branches_) {
    couplings.emplace_back([&pass, branch, length, attend, shift = config_.shift_tokens ? shift : Shift()](
                               const nn::Var& input, const nn::Var& stream) {
      const auto apply = [&] { return branch.apply(pass, input, stream, length, attend, shift); };
      if (branch.layer() < kFirstDeepLayer) return apply();
      return with_own_gradient_scale(pass, input, branch.scale, branch.trained(), apply);
    });
  }
  if (config_.reversible) return reversible(pass, x, couplings);
  for (nn::Coupling& coupling : couplings) {
    x = recomputed(pass, x,
                   [add = std::move(coupling)](const nn::Var& stream) { return add(stream, stream); });
  }
  return x;
}

nn::Var Transformer::Branch::apply(nn::Pass& pass, const nn::Var& x, const nn::Var& stream, int64_t length,
                                   const Attend& attend, const Shift& shift) const {
  const timeline::Span span(timeline::Activity::compute, attends() ? "attention" : "feed-forward");
  const Dropout drop = pass.next_dropout(dropout, length);
  const auto prepare = [&pass, x, shift, *this] {
    const nn::Var normed = layer_norm(pass, x, norm);
    return shift ? shift(number, normed) : normed;
  };
  nn::Var y = project_prepared(pass, prepare, expand.weight);
  y = attends() ? project(pass, attend(layer(), y), contract.weight)
                : project_gated_gelu(pass, y, expand.bias, drop, contract.weight);

  const Dropout last_drop = attends() ? drop : Dropout();
  if (!norm_out) return residual(pass, stream, y, contract.bias, scale, last_drop);
  y = layer_norm_to_fp32(pass, residual(pass, {}, y, contract.bias, {}, last_drop), *norm_out);
  return residual(pass, stream, y, {}, scale, {});
}

std::vector<nn::Parameter> Transformer::Branch::trained() const {
  std::vector<nn::Parameter> all{expand.weight, contract.weight, contract.bias, scale, norm.gain, norm.bias};
  if (expand.bias) all.push_back(expand.bias);
  if (norm_out) all.insert(all.end(), {norm_out->gain, norm_out->bias});
  return all;
}

}  // namespace dalle::models
