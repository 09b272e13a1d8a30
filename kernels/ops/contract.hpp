#pragma once

/// Beside its operands, every operation states three things, or it does not compile:
/// - `kName`, for messages;
/// - `has_work`, which throws if the operands break its contract, and is false if there is nothing to
/// compute;
/// - `cost`, from shapes alone.
namespace dalle {

class OperandChecks;
using Checks = const OperandChecks&;

/// The multiplications and additions of matrix multiplications, attention and convolutions. It is empty for
/// an operation that memory bounds.
struct Cost {
  /// What the mathematics asks for, by which the utilisation of a GPU is counted.
  double model_flops = 0;
  /// What is computed a second time instead of being kept.
  double repeated_flops = 0;
};

}  // namespace dalle
