#include "engine/file/recipe.hpp"

#include <sys/utsname.h>

#include <algorithm>

#include "core/digest.hpp"
#include "core/text.hpp"
#include "core/version.hpp"
#include "device/gpu.hpp"
#include "device/nvrtc.hpp"
#include "vendor/cublas.hpp"
#include "vendor/cudnn.hpp"

namespace opweld {
namespace {

// A library that is absent is part of the key too: installing it gives a better engine.
template <class Version>
std::string version_or_none(const Version& version) try {
  return std::to_string(version());
} catch (const Error&) {
  return "none";
}

}  // namespace

Properties software_for(Device::Kind kind) {
  utsname system{};
  if (::uname(&system) != 0) fail("the system's name and architecture cannot be read");
  Properties software{{"opweld", std::string(version())},
                      {"opweld's sources", std::string(source_digest())},
                      {"system", system.sysname},
                      {"architecture", system.machine}};
  if (kind == Device::Kind::cpu) return software;
  software.insert(software.end(),
                  {{"CUDA driver", std::to_string(Gpu::driver_version())},
                   {"cuBLASLt", version_or_none(cublas_version)},
                   {"NVRTC", version_or_none([] { return Nvrtc::open()->version(); })}});
  return software;
}

Property cudnn_property() { return {"cuDNN", version_or_none(cudnn_version)}; }

Property property_of(const Definition& definition) {
  return {formatted("{} version {}", definition.name(), definition.schema().id.version),
          definition.digest()};
}

Properties precisions_of(const Recipe& recipe) {
  const auto describe = [](const LayerPrecision& kept) {
    return formatted("{}={}", kept.layers, kept.precision);
  };
  return {{"list of kept layers", join(recipe.kept, " ", describe)},
          {"calibration", recipe.ranges_source},
          {"padding", recipe.skips_padding ? "skipped" : ""}};
}

Properties model_of(const Recipe& recipe) {
  Properties all = precisions_of(recipe);
  all.push_back({"precision", to_string(recipe.precision)});
  all.insert(all.end(), recipe.operators.begin(), recipe.operators.end());
  all.insert(all.end(), recipe.content.begin(), recipe.content.end());
  return all;
}

Properties conditions_of(const Recipe& recipe) {
  Properties all{{"name", recipe.name},
                 {"graph_version", recipe.graph_version},
                 {"precision", to_string(recipe.precision)},
                 {"tf32", recipe.tf32 ? "on" : "off"}};
  all.push_back({"backend", to_string(recipe.backend)});
  std::ranges::copy_if(precisions_of(recipe), std::back_inserter(all),
                       [](const Property& each) { return !each.value.empty(); });
  if (recipe.backend == Backend::tensorrt) {
    all.push_back({"workspace", std::to_string(recipe.workspace_bytes)});
    all.push_back({"optimization level", std::to_string(recipe.optimization_level)});
  }
  for (const Property& property : recipe.target.identity) {
    all.push_back({"device " + property.name, property.value});
  }
  for (const Properties* part : {&recipe.software, &recipe.operators, &recipe.content}) {
    all.insert(all.end(), part->begin(), part->end());
  }
  return all;
}

std::string key_of(const Recipe& recipe) {
  return digest_of(wire::encode(wire::List<Property>{conditions_of(recipe)}));
}

std::vector<std::string> differences(const Properties& then, const Properties& now) {
  std::vector<std::string> found;
  for (const Property& old : then) {
    const auto same = std::find_if(now.begin(), now.end(),
                                   [&](const Property& other) { return other.name == old.name; });
    if (same == now.end() || same->value == old.value) continue;
    found.push_back(formatted("{} is {}, not {}", old.name, old.value, same->value));
  }
  return found;
}

}  // namespace opweld
