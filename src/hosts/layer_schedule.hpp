// A layer's schedule for one combination of types and layouts, and for all its shapes.
#pragma once

#include "hosts/layer.hpp"
#include "schedule/schedule.hpp"

namespace opweld {

std::int32_t tactic_number(const std::string& name);

/// The host's tensor at position i is in region i. The other regions lie in the workspace.
class LayerSchedule {
 public:
  /// `tensors` have -1 for each extent that varies, and their `opt`.
  LayerSchedule(const Layer& layer, PluginTensors tensors);

  const Target& target() const { return request_.target; }
  const std::vector<ResolvedTactic>& tactics() const { return tactics_; }
  const Bindings& typical() const { return typical_; }

  /// Runs this tactic where its guard holds, and the others elsewhere.
  Schedule schedule(std::int32_t tactic) const;

  /// Sets the symbols from one of the tensors' members. Allocates only the first time.
  void bind(PluginTensors tensors, Extents PluginTensor::*member, Bindings& bindings) const;
  /// Whether these tensors differ from its own only where their shapes may vary.
  bool serves(PluginTensors tensors) const;

 private:
  /// An output's extent from which a number of a shape input can be told.
  struct Witness {
    std::string symbol;
    std::size_t output;
    std::size_t axis;
  };

  void find_witnesses();

  const Layer& layer_;
  std::vector<PluginTensor> tensors_;
  std::size_t inputs_;
  Request request_;
  ResolvedSignature signature_;
  std::vector<Operand> operands_;  ///< One for each tensor.
  std::vector<Witness> witnesses_;
  std::vector<ResolvedTactic> tactics_;
  Bindings typical_;
};

}  // namespace opweld
