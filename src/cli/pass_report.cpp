#include "cli/pass_report.hpp"

#include "core/files/file.hpp"
#include "core/text.hpp"
#include "engine/file/engine_cache.hpp"
#include "engine/open.hpp"
#include "engine/plan/build.hpp"
#include "graph/pattern.hpp"

namespace opweld::cli {
namespace {

void add_rules(const Trace& trace, Report& report) {
  for (const Trace::Pass& pass : trace.passes) {
    report.json["passes"].push_back({{"name", pass.name}, {"rules", Json::array()}});
    report.text += formatted("pass {}\n", pass.name);
    for (const auto& [rule, node, outcome] : pass.events) {
      report.json["passes"].back()["rules"].push_back({{"rule", rule},
                                                       {"node", node},
                                                       {"fired", outcome.has_fired},
                                                       {"reason", outcome.reason}});
      report.text += formatted("  {}: {}: {}\n", node, rule,
                               outcome.has_fired ? "fired" : "not fired: " + outcome.reason);
    }
  }
}

}  // namespace

Report describe_passes(const std::string& engine, const PassQuestion& question) {
  const EngineFile file = read_engine_file(engine, map_file);
  if (file.recipe.backend != Backend::native)
    fail("TensorRT built {}, so opweld's passes did not", engine);
  std::vector<Pack> packs;
  for (const std::string& pack : question.packs) packs.push_back(load_pack(pack));
  GraphData graph = graph_in(file, operators_in(packs));
  const auto trace = graph.trace = std::make_shared<Trace>();
  trace->passes.push_back({"source", {}, to_string(graph)});
  run_passes(graph, {file.recipe.target, std::nullopt, file.recipe.numerics(), file.recipe.tf32});

  Report report{{{"kind", "engine"}}};
  if (question.lists_rules) add_rules(*trace, report);
  if (question.after.empty()) return report;
  const auto pass = std::ranges::find(trace->passes, question.after, &Trace::Pass::name);
  if (pass == trace->passes.end())
    fail("there is no pass {}; this engine has {}", question.after,
         join(trace->passes, ", ", &Trace::Pass::name));
  report.json["graph"] = pass->graph;
  report.text += pass->graph;
  return report;
}

}  // namespace opweld::cli
