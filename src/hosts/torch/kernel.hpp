// One call from PyTorch's dispatcher.
#pragma once

#include "hosts/torch/shim.hpp"
#include "opweld/pack.hpp"

namespace opweld::torch {

class Kernel {
 public:
  explicit Kernel(Operator op);

  /// Takes the arguments that `schema_text` lists, and leaves the results.
  void call(StackValue* stack) const;

 private:
  Operator op_;
  std::vector<bool> is_optional_;  ///< For each attribute.
};

}  // namespace opweld::torch
