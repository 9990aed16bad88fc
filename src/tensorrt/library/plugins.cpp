// Filling TensorRT's registry of plugins, which is one for the whole process.
#include <set>

#include "core/digest.hpp"
#include "hosts/tensorrt/creators.hpp"
#include "operator/definition.hpp"
#include "tensorrt/library/logger.hpp"
#include "tensorrt/tensorrt.hpp"

namespace opweld {
namespace {

using namespace tensorrt;

void log_for_plugin(trt::ILogger::Severity severity, const char* message) {
  // The call that fails may be one that opweld did not make.
  if (severity <= trt::ILogger::Severity::kERROR) warn(message);
  Logger::get().log(severity, message);
}

struct Offered {
  Offered(const Operator& op, const Library& tensorrt)
      : hosted(op),
        creator(make_creator(
            hosted, {log_for_plugin, tensorrt.get<std::int32_t()>("getInferLibVersion")})) {}

  HostedOperator hosted;
  std::unique_ptr<trt::IPluginCreatorV3One> creator;
};

struct Known {
  // Never destroyed: TensorRT's plugins point into it until the process ends.
  static Known& get() {
    static Known& known = *new Known;
    return known;
  }

  std::mutex mutex;
  std::map<Path, std::string> digests;
  std::set<std::string> loaded;
  std::vector<std::unique_ptr<Offered>> offered;
  std::map<std::string, const Offered*> current;
};

trt::IPluginRegistry& registry_of(const Library& tensorrt) {
  const std::int32_t major = tensorrt.get<std::int32_t()>("getInferLibVersion")() / 10000;
  if (major != NV_TENSORRT_MAJOR)
    fail("this opweld was built for TensorRT {}, not {}", NV_TENSORRT_MAJOR, major);
  trt::IPluginRegistry* registry = tensorrt.get<trt::IPluginRegistry*()>("getPluginRegistry")();
  require(registry != nullptr, "give its registry of plugins");
  return *registry;
}

}  // namespace

void load_plugins_into(const Library& tensorrt, const Path& file) {
  Known& known = Known::get();
  const std::lock_guard lock(known.mutex);
  const Path path = std::filesystem::weakly_canonical(file);
  const std::string digest = digest_of(text_of(map_file(path)));
  if (known.digests.try_emplace(path, digest).first->second != digest) {
    fail("{} has changed since this process loaded it; restart", file);
  }
  // A copy's plugins would clash with the first one's.
  if (known.loaded.contains(digest)) return;
  // An older library registers its plugins as it loads, and has no entry point.
  const Library opened = Library::open("a plugin library", {path}, "check its path");
  if (opened.find("opweld_pack") != nullptr && opened.find("getCreators") == nullptr) {
    fail("{} was built without TensorRT; build it again with TENSORRT_ROOT set", file);
  }
  if (opened.find("getCreators") != nullptr || opened.find("getPluginCreators") != nullptr) {
    require(registry_of(tensorrt).loadLibrary(path.c_str()) != nullptr, "load ", path.native());
  }
  known.loaded.insert(digest);
}

void add_plugin_to(const Library& tensorrt, const Operator& op) {
  if (const Path pack = definition_of(op)->library(); !pack.empty())
    return load_plugins_into(tensorrt, pack);
  trt::IPluginRegistry& registry = registry_of(tensorrt);
  Known& known = Known::get();
  const std::lock_guard lock(known.mutex);
  const Offered*& current = known.current[formatted("{} {}", op.name(), op.version())];
  if (current != nullptr && definition_of(current->hosted.op) == definition_of(op)) return;
  if (current != nullptr) registry.deregisterCreator(*std::exchange(current, nullptr)->creator);
  const Offered& offered = *known.offered.emplace_back(std::make_unique<Offered>(op, tensorrt));
  if (!registry.registerCreator(*offered.creator, offered.hosted.space.c_str())) {
    fail("TensorRT already has another plugin called {}", op.name());
  }
  current = &offered;
}

}  // namespace opweld
