#include "passes/tactics.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace opweld {
namespace {

std::vector<ResolvedTactic> tactics_for(const GraphData::Node& node, const Request& request) {
  return about(formatted("{} ({})", node.name, node.definition->name()),
               [&] { return node.definition->tactics(request); });
}

}  // namespace

std::vector<ResolvedTactic> tactics_of(const GraphData& graph, const GraphData::Node& node,
                                       const Target& target) {
  Request request = graph.request_of(node);
  request.target = target;
  return tactics_for(node, request);
}

bool has_tuned_tactic(const Editor& editor, const GraphData::Node& node) {
  Request request = editor.graph().request_of(node);
  request.target = editor.target();
  // No generated kernel is tuned, so the costly ones need not be written.
  request.is_for_any_shape = true;
  return !std::ranges::all_of(tactics_for(node, request), &ResolvedTactic::last_resort);
}

Outcome replace_if_as_fast(Editor& editor, GraphData::Node& node, GraphData::Node fused,
                           const GraphData::Node& model) {
  const GraphData& graph = editor.graph();
  try {
    const ResolvedSignature signature = fused.definition->signature(graph.request_of(fused));
    const Operand& before = editor.operand(node.outputs[0]);
    const Operand& after = signature.outputs[0];
    if (before.dtype != after.dtype || !identical(before.shape, after.shape))
      return declined(formatted("the result would be {}, not {}", after, before));
    if (!signature.constraints.empty() &&
        signature.constraints.size() >
            model.definition->signature(graph.request_of(model)).constraints.size()) {
      return declined("it would need shapes to be equal that may differ");
    }
  } catch (const Error& error) {
    return declined(error.what());
  }
  if (!has_tuned_tactic(editor, fused) && has_tuned_tactic(editor, model))
    return declined("no fast kernel on this device takes it");
  editor.replace(node, std::move(fused));
  return fired();
}

}  // namespace opweld
