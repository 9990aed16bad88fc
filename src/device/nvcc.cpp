#include "device/nvcc.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "core/text.hpp"
#include "device/library.hpp"
#include "device/process.hpp"

namespace opweld {
namespace {

// nvcc passes its arguments through a shell, so it is given none of the user's names.
constexpr std::string_view unit_file = "opweld_unit.cu";
constexpr std::string_view ptx_file = "opweld_unit.ptx";
constexpr std::string_view cubin_file = "opweld_unit.cubin";

// An `assert` in one of the toolkit's headers would otherwise keep that header's path.
constexpr std::string_view without_paths = R"(#undef __FILE__
#ifdef __FILE_NAME__
#define __FILE__ __FILE_NAME__
#else
#define __FILE__ "kernel"
#endif
#define __builtin_FILE() __FILE__
)";

class ScratchFolder {
 public:
  ScratchFolder() {
    std::error_code error;
    std::string pattern = std::filesystem::temp_directory_path(error) / "opweld-XXXXXX";
    if (error) fail("nvcc needs a folder for temporary files (TMPDIR): {}", error.message());
    if (::mkdtemp(pattern.data()) == nullptr) fail_on_file("create", pattern);
    path_ = pattern;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }

  void write(const Path& name, std::string_view text) const {
    std::error_code ignored;
    create_directories((path_ / name).parent_path(), ignored);
    if (!(std::ofstream(path_ / name) << text << std::flush)) fail_on_file("write", path_ / name);
  }

 private:
  Path path_;
};

// nvcc has no way to ask for a kernel's symbol. A variable that points to the kernel instantiates
// it, and shows the symbol in the PTX.
std::string pointer_name(std::size_t kernel) { return formatted("opweld_kernel_{}", kernel); }

std::string unit_text(const CudaProgram& program) {
  std::string text = formatted("{}{}", without_paths, program.text);
  for (std::size_t i = 0; i < program.kernels.size(); ++i) {
    text += formatted("extern \"C\" {{ __device__ auto {} = &{}; }}\n", pointer_name(i),
                      program.kernels[i]);
  }
  return text;
}

// Removes the line `.global .u64 opweld_kernel_0 = SYMBOL;`, and returns the symbol.
std::string take_symbol(std::string& ptx, std::size_t kernel) {
  const std::string assignment = formatted(" {} = ", pointer_name(kernel));
  const std::size_t at = ptx.find(assignment);
  if (at == std::string::npos) return "";
  const std::size_t start = at + assignment.size();
  const std::size_t end = ptx.find(';', start);
  std::string symbol = ptx.substr(start, end - start);
  const std::size_t line = ptx.rfind('\n', at);
  ptx.erase(line, end + 1 - line);
  return symbol;
}

// Names that are private to a file hold a hash of its path, as in
// `_GLOBAL__N__45916f20_14_opweld_unit_cu_`.
void clear_path_hashes(std::string& ptx) {
  constexpr std::string_view after_hash = "_14_opweld_unit_cu_";
  constexpr std::size_t digits = 8;
  for (std::size_t at = ptx.find(after_hash); at != std::string::npos;
       at = ptx.find(after_hash, at + 1)) {
    ptx.replace(at - digits, digits, digits, '0');
  }
}

// From the line `// Cuda compilation tools, release 13.0, V13.0.88`.
int release_of(const std::string& ptx) {
  constexpr std::string_view label = ", release ";
  const std::size_t at = ptx.find(label);
  if (at == std::string::npos) fail("nvcc wrote PTX that does not name its release");
  char* rest = nullptr;
  const long major = std::strtol(&ptx[at + label.size()], &rest, 10);
  return static_cast<int>(major * 1000 + std::strtol(rest + 1, nullptr, 10) * 10);
}

// Without the count of errors, which names the scratch file.
std::string_view messages_in(std::string_view output) {
  const std::size_t count = output.rfind(" detected in the compilation of ");
  return count == std::string_view::npos ? output : output.substr(0, output.rfind("\n\n", count));
}

}  // namespace

std::optional<Path> find_nvcc(const Path& toolkit) {
  std::vector<Path> folders;
  if (!toolkit.empty()) folders.push_back(toolkit / "bin");
  for (const Path& root : toolkit_roots()) folders.push_back(root / "bin");
  if (environment_path("CUDAToolkit_ROOT").empty()) {
    for (const std::string& folder : split(environment_path("PATH").native(), ':')) {
      if (folder.starts_with('/')) folders.emplace_back(folder);
    }
  }
  for (const Path& folder : folders) {
    if (::access((folder / "nvcc").c_str(), X_OK) == 0) return folder / "nvcc";
  }
  return std::nullopt;
}

CompiledProgram compile_with_nvcc(const Path& nvcc, const CudaProgram& program, int architecture) {
  const ScratchFolder folder;
  const auto run = [&](std::vector<std::string> arguments) {
    arguments.emplace_back("--disable-warnings");
    arguments.push_back(
        formatted("--gpu-architecture=sm_{}{}", architecture, program.is_specific ? "a" : ""));
    const Finished finished = run_program(nvcc, std::move(arguments), folder.path());
    if (finished.succeeded) return;
    fail("{} does not compile for sm_{} with nvcc:\n{}", program.name, architecture,
         messages_in(finished.output));
  };
  for (const auto& [name, text] : program.headers) folder.write(name, text);
  folder.write(unit_file, unit_text(program));
  run({"--ptx", std::string(unit_file), "--std=c++20", "--expt-relaxed-constexpr",
       "--extended-lambda", "--compiler-options=-iquote."});

  CompiledProgram compiled{.ptx = read_file(folder.path() / ptx_file)};
  compiled.nvcc_version = release_of(compiled.ptx);
  clear_path_hashes(compiled.ptx);
  // The kernels that only the host code launches are left out of the cubin.
  std::vector<std::string> arguments{"--cubin", std::string(ptx_file)};
  for (std::size_t i = 0; i < program.kernels.size(); ++i) {
    const std::string& symbol = compiled.symbols.emplace_back(take_symbol(compiled.ptx, i));
    const bool is_kernel = compiled.ptx.find(formatted(".entry {}(", symbol)) != std::string::npos;
    if (is_kernel) arguments.push_back("--entries=" + symbol);
  }
  folder.write(ptx_file, compiled.ptx);
  run(std::move(arguments));
  compiled.cubin = read_file(folder.path() / cubin_file);
  return compiled;
}

}  // namespace opweld
