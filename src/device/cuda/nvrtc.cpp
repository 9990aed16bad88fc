#include "device/nvrtc.hpp"

#include <cuda.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>

#include "core/interruption.hpp"
#include "core/text.hpp"
#include "device/library.hpp"

namespace opweld {
namespace {

class LoadedNvrtc final : public Nvrtc {
 public:
  explicit LoadedNvrtc(Library opened) : library(std::move(opened)) {
    // NVRTC opens this by name, which finds a wheel's copy only if it is loaded already.
    const Path builtins =
        path().parent_path() / ("libnvrtc-builtins.so." + cuda_version_text(version()));
    ::dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
  }

  int version() const override {
    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor));
    return major * 1000 + minor * 10;
  }

  const Path& path() const override { return library.path(); }

  std::vector<int> architectures() const override {
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count));
    std::vector<int> supported(count);
    check(nvrtcGetSupportedArchs(supported.data()));
    return supported;
  }

  CompiledProgram compile(const CudaProgram& program, int architecture,
                          const std::vector<Path>& include_folders) const override {
    const std::vector<int> supported = architectures();
    if (std::count(supported.begin(), supported.end(), architecture) == 0) {
      fail("NVRTC {} cannot compile for sm_{}; it knows {}", cuda_version_text(version()),
           architecture, join(supported));
    }
    const auto handle = create(program);
    for (const std::string& kernel : program.kernels) {
      check(nvrtcAddNameExpression(handle.get(), kernel.c_str()));
    }
    const std::string target =
        formatted("--gpu-architecture=sm_{}{}", architecture, program.is_specific ? "a" : "");
    // By default it would look for headers in the current folder, where no change is tracked.
    std::vector<const char*> options{target.c_str(), "--std=c++20",
                                     "--device-as-default-execution-space", "--no-source-include"};
    for (const Path& folder : include_folders)
      options.insert(options.end(), {"-I", folder.c_str()});
    // A kernel that needs no header compiles sooner without textures and the device's runtime.
    if (include_folders.empty()) options.push_back("--minimal");
    const auto cancels = [](void*, void*) { return poll_interruption() ? 1 : 0; };
    check(nvrtcSetFlowCallback(handle.get(), cancels, nullptr));
    check_interruption();
    if (nvrtcCompileProgram(handle.get(), static_cast<int>(options.size()), options.data()) !=
        NVRTC_SUCCESS) {
      check_interruption();
      fail("{} does not compile for sm_{}:\n{}", program.name, architecture,
           read(handle.get(), nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
    }
    CompiledProgram compiled{read(handle.get(), nvrtcGetCUBINSize, nvrtcGetCUBIN),
                             read(handle.get(), nvrtcGetPTXSize, nvrtcGetPTX)};
    while (compiled.ptx.ends_with('\0')) compiled.ptx.pop_back();
    for (const std::string& kernel : program.kernels) {
      const char* symbol = nullptr;
      check(nvrtcGetLoweredName(handle.get(), kernel.c_str(), &symbol));
      compiled.symbols.emplace_back(symbol);
    }
    return compiled;
  }

 private:
  std::shared_ptr<_nvrtcProgram> create(const CudaProgram& program) const {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const auto& [name, text] : program.headers) {
      names.push_back(name.c_str());
      texts.push_back(text.c_str());
    }
    nvrtcProgram handle = nullptr;
    check(nvrtcCreateProgram(&handle, program.text.c_str(), program.name.c_str(),
                             static_cast<int>(names.size()), texts.data(), names.data()));
    return {handle, [this](nvrtcProgram owned) { nvrtcDestroyProgram(&owned); }};
  }

  template <class Measure, class Fetch>
  std::string read(nvrtcProgram program, Measure measure, Fetch fetch) const {
    std::size_t size = 0;
    check(measure(program, &size));
    std::string bytes(size, '\0');
    if (size > 0) check(fetch(program, bytes.data()));
    return bytes;
  }

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", nvrtcGetErrorString(result));
  }

  Library library;
  OPWELD_IMPORT(nvrtcVersion);
  OPWELD_IMPORT(nvrtcGetErrorString);
  OPWELD_IMPORT(nvrtcGetNumSupportedArchs);
  OPWELD_IMPORT(nvrtcGetSupportedArchs);
  OPWELD_IMPORT(nvrtcCreateProgram);
  OPWELD_IMPORT(nvrtcDestroyProgram);
  OPWELD_IMPORT(nvrtcAddNameExpression);
  OPWELD_IMPORT(nvrtcSetFlowCallback);
  OPWELD_IMPORT(nvrtcCompileProgram);
  OPWELD_IMPORT(nvrtcGetProgramLogSize);
  OPWELD_IMPORT(nvrtcGetProgramLog);
  OPWELD_IMPORT(nvrtcGetCUBINSize);
  OPWELD_IMPORT(nvrtcGetCUBIN);
  OPWELD_IMPORT(nvrtcGetPTXSize);
  OPWELD_IMPORT(nvrtcGetPTX);
  OPWELD_IMPORT(nvrtcGetLoweredName);
};

}  // namespace

std::shared_ptr<const Nvrtc> Nvrtc::open(const std::vector<Path>& roots) {
  const std::string file = formatted("libnvrtc.so.{}", CUDA_VERSION / 1000);
  return std::make_shared<LoadedNvrtc>(Library::open(
      "NVRTC", roots.empty() ? toolkit_library_paths(file) : library_paths(roots, file),
      "pip install 'opweld[producer]', or set CUDAToolkit_ROOT to a CUDA toolkit"));
}

}  // namespace opweld
