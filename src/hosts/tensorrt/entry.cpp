// What makes a pack a plugin library.
#include <dlfcn.h>

#include <atomic>
#include <cstdio>

#include "hosts/tensorrt/creators.hpp"

namespace opweld::tensorrt {
namespace {

constexpr int newest_known_major = 11;

std::atomic<trt::ILoggerFinder*> logger_finder = nullptr;
std::atomic<std::int32_t> host_version = 0;

// From the library that the finder's code is in, else from the process; 0 if neither says.
std::int32_t version_behind(const trt::ILoggerFinder* finder) {
  Dl_info owner{};
  const bool is_located = ::dladdr(*reinterpret_cast<void* const*>(finder), &owner) != 0;
  void* library = is_located ? ::dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  void* version = ::dlsym(library != nullptr ? library : RTLD_DEFAULT, "getInferLibVersion");
  if (library != nullptr) ::dlclose(library);
  return version != nullptr ? reinterpret_cast<std::int32_t (*)()>(version)() : 0;
}

// The logger's virtual functions moved between major versions, and those of plugins did not.
void log(trt::ILogger::Severity severity, const char* message) {
  trt::ILoggerFinder* finder =
      host_version / 10000 == NV_TENSORRT_MAJOR ? logger_finder.load() : nullptr;
  if (trt::ILogger* logger = finder != nullptr ? finder->findLogger() : nullptr) {
    return logger->log(severity, message);
  }
  static_cast<void>(std::fprintf(stderr, "opweld: %s\n", message));
}

const std::vector<trt::IPluginCreatorInterface*>& creators() {
  const int host_major = host_version / 10000;
  if (host_major > newest_known_major && host_major != NV_TENSORRT_MAJOR) {
    throw Error("this pack was built for TensorRT " + std::to_string(NV_TENSORRT_MAJOR) +
                "; build it again with the headers of TensorRT " + std::to_string(host_major));
  }
  // Never destroyed: a registry may use them until the process ends.
  static const auto& all = *new std::vector([] {
    const auto version = [] {
      return host_version != 0 ? host_version.load() : NV_TENSORRT_VERSION;
    };
    std::vector<trt::IPluginCreatorInterface*> made;
    for (const HostedOperator& hosted : hosted_operators()) {
      made.push_back(make_creator(hosted, {log, version}).release());
    }
    return made;
  }());
  return all;
}

}  // namespace
}  // namespace opweld::tensorrt

#pragma GCC visibility push(default)

extern "C" void setLoggerFinder(nvinfer1::ILoggerFinder* finder) noexcept {
  using namespace opweld::tensorrt;
  logger_finder = nullptr;
  host_version = finder != nullptr ? version_behind(finder) : 0;
  logger_finder = finder;
}

extern "C" nvinfer1::IPluginCreatorInterface* const* getCreators(std::int32_t& count) noexcept try {
  count = static_cast<std::int32_t>(opweld::tensorrt::creators().size());
  return opweld::tensorrt::creators().data();
} catch (const std::exception& error) {
  opweld::tensorrt::log(nvinfer1::ILogger::Severity::kERROR, error.what());
  count = 0;
  return nullptr;
}

#pragma GCC visibility pop
