#include "kernels/ops/operation.hpp"

#include "kernels/ops/operand_checks.hpp"

namespace dalle {

const char* name_of(const Operation& operation) {
  return std::visit([]<class Op>(const Op&) { return Op::kName; }, operation);
}

bool validate(const Operation& operation) {
  const OperandChecks check(name_of(operation));
  return std::visit([&](const auto& op) { return op.has_work(check); }, operation);
}

Cost cost_of(const Operation& operation) {
  return std::visit([](const auto& op) { return op.cost(); }, operation);
}

}  // namespace dalle
