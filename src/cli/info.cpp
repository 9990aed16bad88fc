#include "cli/command.hpp"
#include "core/files/store.hpp"
#include "core/version.hpp"
#include "device/cpu.hpp"
#include "device/gpu.hpp"
#include "device/library.hpp"
#include "device/nvrtc.hpp"
#include "onnx/import/import.hpp"
#include "tensorrt/tensorrt.hpp"
#include "vendor/cublas.hpp"
#include "vendor/cudnn.hpp"

namespace opweld::cli {
namespace {

void add_device(Report& report, Device device) {
  const std::vector<Property> identity = target_of(device).identity;
  Json json{{"device", to_string(device)}};
  for (const Property& property : identity) json[property.name] = property.value;
  if (!device.is_cuda()) json["threads"] = thread_count();
  report.json["devices"].push_back(json);
  report.text += formatted("{:<13}{}, {} {}{}\n", device, identity[0].value, identity[1].name,
                           identity[1].value,
                           device.is_cuda() ? "" : formatted(", {} threads", thread_count()));
}

// `find` gives the version, or throws how to get it.
void add_software(Report& report, const char* group, const char* name,
                  const std::function<std::string()>& find) {
  try {
    const std::string found = find();
    report.json[group][name] = {{"found", true}, {"version", found}};
    report.text += formatted("{:<13}{}\n", name, found);
  } catch (const Error& error) {
    report.json[group][name] = {{"found", false}, {"reason", error.what()}};
    report.text += formatted("{:<13}none: {}\n", name, error.what());
  }
}

void add_library(Report& report, const char* name, const std::function<std::string()>& find) {
  add_software(report, "libraries", name, find);
}

// An installed wheel has a folder NAME-VERSION.dist-info.
std::string host_version(const std::string& name) {
  for (const Path& folder : package_folders()) {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
      const std::string stem = entry.path().stem();
      const bool is_it = stem.starts_with(name + "-") || stem.starts_with(name + "_gpu-");
      if (is_it && entry.path().extension() == ".dist-info") return stem.substr(stem.find('-') + 1);
    }
  }
  fail("it is neither installed beside opweld nor in $VIRTUAL_ENV; pip install {}", name);
}

class Info final : public Command {
 public:
  explicit Info(Parser& parser) {
    parser.flag("--onnx", lists_onnx_, "List the ONNX operators that opweld takes");
  }

  Report run() override {
    if (lists_onnx_) return {{{"operators", onnx_operator_table()}}, onnx_operator_table()};
    const Store store;
    const auto limit = static_cast<std::int64_t>(std::min(store.max_bytes(), 1e18));
    Report report{{{"version", version()}, {"cache", store.folder()}, {"cache_limit", limit}},
                  formatted("opweld       {}\ncache        {}, up to {}\n", version(),
                            store.folder(), size_text(limit))};
    add_device(report, Device::cpu());
    add_library(report, "driver", [&] {
      for (int i = 0; i < Gpu::count(); ++i) add_device(report, Device::cuda(i));
      return "CUDA " + cuda_version_text(Gpu::driver_version());
    });
    add_library(report, "NVRTC", [] { return cuda_version_text(Nvrtc::open()->version()); });
    add_library(report, "cuBLASLt", [] {
      const std::int64_t number = cublas_version();
      return formatted("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
    });
    add_library(report, "cuDNN", [] {
      const std::int64_t number = cudnn_version();
      return formatted("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
    });

    add_library(report, "TensorRT", [] { return TensorRt::installed().version(); });
    for (const char* host : {"torch", "jax", "onnxruntime"})
      add_software(report, "hosts", host, [&] { return host_version(host); });
    return report;
  }

 private:
  bool lists_onnx_ = false;
};

}  // namespace

std::unique_ptr<Command> info_command(Parser& parser) { return std::make_unique<Info>(parser); }

}  // namespace opweld::cli
