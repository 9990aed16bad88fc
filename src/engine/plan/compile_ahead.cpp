#include "engine/plan/compile_ahead.hpp"

#include <malloc.h>

#include "bundle/compile.hpp"
#include "core/digest.hpp"
#include "core/interruption.hpp"
#include "core/text.hpp"
#include "device/cpu.hpp"
#include "engine/plan/lowering.hpp"
#include "schedule/overflow_scan.hpp"

namespace opweld {

void CompileAhead::add(GraphData& graph, const SizeClass& sizes) {
  const auto narrowed_layers = narrowed_layers_of(graph, Uses(graph));
  std::set<std::string> seen;
  for (const GraphData::Node& node : graph.nodes) {
    if (!node.is_builtin()) continue;
    Request request = graph.request_of(node);
    request.scope.clear();
    request.target = target_;
    request.refuses_overflow = !narrowed_layers[&node - graph.nodes.data()].empty();
    if (!seen.insert(digest_of(node.definition->name() + wire::encode(request))).second) continue;
    std::vector<ResolvedTactic> tactics =
        about(node.name, [&] { return node.definition->tactics(request); });
    for (ResolvedTactic& tactic : tactics) {
      if ((tactic.last_resort && &tactic != tactics.data()) || sizes.within(tactic.guard).never())
        continue;
      add_overflow_scan(tactic, request, {});
      for (const Launch& launch : tactic.launches) {
        if (launch.is_memset()) continue;
        const auto [kernel, is_new] = known_.insert({launch.source, launch.entry});
        if (is_new) listed_.push_back(&*kernel);
      }
    }
  }
}

void CompileAhead::start() {
  thread_ = std::jthread([this, helped = Interruption::current()](const std::stop_token& stop) {
    const Interruption::Helper helper(helped);
    std::atomic<std::size_t> next = 0;
    for_each_in_parallel(thread_count(), [&](std::int64_t) {
      for (std::size_t i = next++; i < listed_.size() && !stop.stop_requested(); i = next++) {
        try {
          compile_cached(store_, listed_[i]->source, listed_[i]->entry, target_.architecture);
        } catch (...) {
          // The step that needs the kernel will meet the same error.
        }
      }
    });
    // Each thread's heap keeps what the compiler freed, beside all that the engine will load.
    ::malloc_trim(0);
  });
}

}  // namespace opweld
