// What the public builder classes write into.
#pragma once

#include "operator/definition.hpp"

namespace opweld {

struct SignatureState {
  const Schema& schema;
  const Request& request;
  ResolvedSignature result;  ///< An output is not `present` until it is described.
};

struct TacticState {
  const Schema& schema;
  const Request& request;
  const ResolvedSignature& signature;
  ResolvedTactic result;
  std::function<std::unique_ptr<Callback>()> make_callback;
  bool has_epilogue = false;
};

struct CallState {
  const Schema& schema;
  const Request& request;
  const Frame& frame;
};

struct DeclarationState {
  struct DeclaredTactic {
    std::string name;
    std::optional<Device::Kind> device;  ///< None for every device.
    std::function<void(Tactic&)> describe;
    std::string types;
    std::string layouts = "LINEAR";
  };

  Schema schema;
  std::function<void(Signature&)> describe;
  std::vector<DeclaredTactic> tactics;
  OnnxWriter onnx_writer = nullptr;
  /// More tactics, for an operator that learns which it has only from a request and its outputs.
  std::function<std::vector<DeclaredTactic>(const Request&, std::span<const Operand>)> list_tactics;
};

struct PackBuilderState {
  std::string name;
  std::deque<DeclarationState> operators;
};

/// The name of the tactic that `Declaration::cpu(body)` adds.
inline constexpr std::string_view reference_tactic = "reference";

/// How many tensors a request has for a declared input, and the position of one of them.
std::size_t input_count(const Schema& schema, const Request& request, std::string_view name);
std::size_t input_position(const Schema& schema, const Request& request, std::string_view name,
                           std::size_t index);

/// `Tactic::accept` and `Tactic::arrange`, for the operand at a position.
void accept_strides(TacticState& state, std::size_t position, Strides strides);
void arrange_axes(TacticState& state, std::size_t position, const std::vector<int>& order);

}  // namespace opweld
