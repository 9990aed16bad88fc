#include "bundle/producer/produce.hpp"

#include <algorithm>
#include <sstream>
#include <utility>

#include "bundle/compile.hpp"
#include "bundle/producer/sha256.hpp"
#include "core/files/new_file.hpp"
#include "core/text.hpp"
#include "core/version.hpp"
#include "device/library.hpp"
#include "embedded/float_limits.cuh.hpp"

namespace opweld {
namespace {

struct Toolkit {
  std::shared_ptr<const Nvrtc> nvrtc;
  Path include;
};

Toolkit find_toolkit(const Path& given) {
  const std::vector<Path> roots = given.empty() ? toolkit_roots() : std::vector<Path>{given};
  std::string reason = "none has include/cuda_fp16.h";
  for (const Path& root : roots) {
    if (std::error_code ignored; !exists(root / "include/cuda_fp16.h", ignored)) continue;
    try {
      return {Nvrtc::open({root}), root / "include"};
    } catch (const Error& error) {
      reason = error.what();
    }
  }
  fail(
      "no usable CUDA toolkit in {}: {}. Pass --toolkit, set CUDAToolkit_ROOT, or pip install "
      "'opweld[producer]'",
      join(roots), reason);
}

// NVRTC has no host library, so the usual headers are mapped to libcu++'s.
std::map<std::string, std::string> standard_headers() {
  std::map<std::string, std::string> headers;
  for (const std::string name : {"cassert", "climits", "cmath", "cstddef", "cstdint"}) {
    headers[name.substr(1) + ".h"] = headers[name] = formatted("#include <cuda/std/{}>\n", name);
  }
  for (const char* name : {"array", "limits", "type_traits", "utility"}) {
    headers[name] = formatted("#include <cuda/std/{}>\n", name);
  }
  // In CUDA 13.0, libcu++'s is empty under NVRTC.
  headers["float.h"] = headers["cfloat"] = embedded::float_limits_cuh;
  for (auto& [name, text] : headers) {
    // A header that has only macros does not open libcu++'s namespace.
    text += "namespace cuda { namespace std {} }\nnamespace std { using namespace cuda::std; }\n";
  }
  return headers;
}

// Where the name lies in an `#include` line; empty for another line.
std::pair<std::size_t, std::size_t> included_name(const std::string& line) {
  const auto skip_spaces = [&](std::size_t at) {
    return std::min(line.find_first_not_of(" \t", at), line.size());
  };
  const std::size_t hash = skip_spaces(0);
  if (line[hash] != '#' || line.compare(skip_spaces(hash + 1), 7, "include") != 0) return {};
  const std::size_t open = skip_spaces(skip_spaces(hash + 1) + 7);
  const std::size_t close = line.find_first_of("\">", open + 1);
  if ((line[open] != '"' && line[open] != '<') || close == std::string::npos) {
    fail("a header must be named in quotes or brackets, so that it can be tracked: {}", line);
  }
  return {open + 1, close - open - 1};
}

class Producer {
 public:
  explicit Producer(const BundleRecipe& recipe) : recipe_(recipe) {
    manifest_.opweld_version = version();
    manifest_.operators = recipe.operators;
    manifest_.triton_version = recipe.triton_version;
    if (recipe.kernels.empty() && recipe.files.empty()) return;
    toolkit_ = find_toolkit(recipe.toolkit);
    manifest_.nvrtc_version = toolkit_.nvrtc->version();
    for (const Path& file : recipe.files) units_.push_back(read_unit(file));
  }

  Produced run() {
    for (const auto& [architecture, kernels] : recipe_.kernels) compile_for(architecture, kernels);
    for (const Image& image : recipe_.images) add_image("kernel", image);
    for (const auto& [name, bytes] : recipe_.data) {
      produced_.members[name] = bytes;
      manifest_.sources.push_back({name, sha256(bytes)});
    }
    manifest_.digest = sha256(manifest_.text());
    produced_.members[manifest_name] = manifest_.text();
    return std::move(produced_);
  }

 private:
  // A kernel file with its own headers in memory, so that no path of this machine reaches a cubin.
  struct Unit {
    Nvrtc::Program program;
    std::string all_text;
    std::map<Path, std::string> names;  ///< Two headers may be spelled alike, so each gets its own.
  };

  Unit read_unit(const Path& file) {
    Unit unit{{.name = file.filename(), .headers = standard_headers()}};
    unit.program.text = read_source(unit, file);
    unit.program.options = {"-I" + toolkit_.include.string(),
                            "-I" + (toolkit_.include / "cccl").string()};
    for (const std::string& define : recipe_.defines) unit.program.options.push_back("-D" + define);
    return unit;
  }

  std::string read_source(Unit& unit, const Path& file) {
    std::string text = read_file(file);
    if (produced_.inputs.insert(weakly_canonical(file)).second) {
      manifest_.sources.push_back({file.filename(), sha256(text)});
    }
    if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
    unit.all_text += text;
    std::vector<Path> folders = recipe_.include_folders;
    folders.insert(folders.begin(), file.parent_path());
    std::istringstream lines(std::exchange(text, ""));
    for (std::string line; std::getline(lines, line); text += line + "\n") {
      const auto [at, length] = about(file, [&] { return included_name(line); });
      const std::string header = line.substr(at, length);
      for (const Path& folder : folders) {
        if (std::error_code ignored; header.empty() || !is_regular_file(folder / header, ignored)) {
          continue;
        }
        line.replace(at, length, add_header(unit, folder / header));
        break;
      }
    }
    return text;
  }

  std::string add_header(Unit& unit, const Path& file) {
    const auto [entry, is_new] = unit.names.try_emplace(weakly_canonical(file), file.filename());
    if (!is_new) return entry->second;
    std::string& name = entry->second;
    while (!unit.program.headers.emplace(name, "").second) name.insert(0, "other_");
    unit.program.headers[name] = read_source(unit, file);
    return name;
  }

  void compile_for(int architecture, const std::map<WantedKernel, std::string>& kernels) {
    std::vector<std::string> missing;
    for (const auto& [kernel, user] : kernels) {
      if (kernel.source.empty()) {
        missing.push_back(kernel.entry);
        continue;
      }
      const Nvrtc::Program program{
          .name = "generated.cu", .text = kernel.source, .kernels = {kernel.entry}};
      CompiledKernels compiled =
          compile_kernels(*toolkit_.nvrtc, program, Prelude::builtin, architecture);
      compiled.cubin.kernels[0].entry = bundle_entry(kernel.entry, kernel.source);
      add("generated", compiled);
    }
    std::map<std::string, std::string> reasons;
    for (const Unit& unit : units_) compile_unit(unit, architecture, missing, reasons);
    if (missing.empty()) return;
    const std::string& entry = missing[0];
    fail("{} needs the kernel {}, but {}", kernels.at({entry, ""}), entry,
         reasons.contains(entry) ? reasons[entry] : "none of the kernel files has that name");
  }

  // Takes from `missing` the kernels that this file defines.
  void compile_unit(const Unit& unit, int architecture, std::vector<std::string>& missing,
                    std::map<std::string, std::string>& reasons) {
    Nvrtc::Program program = unit.program;
    std::copy_if(missing.begin(), missing.end(), std::back_inserter(program.kernels),
                 [&](const std::string& entry) {
                   const std::string name = entry.substr(0, entry.find('<'));
                   return find_word(unit.all_text, name.substr(name.rfind(':') + 1)) !=
                          std::string::npos;
                 });
    const auto compile = [&](const std::vector<std::string>& entries) {
      Nvrtc::Program part = unit.program;
      part.kernels = entries;
      return compile_kernels(*toolkit_.nvrtc, part, Prelude::toolkit, architecture);
    };
    if (program.kernels.empty()) return;
    const std::string stem = Path(program.name).stem();
    try {
      add(stem, compile(program.kernels));
    } catch (const Error&) {
      // The file itself may be broken; otherwise find which kernels are the trouble.
      compile({});
      std::erase_if(program.kernels, [&](const std::string& entry) {
        try {
          compile({entry});
          return false;
        } catch (const Error& error) {
          reasons[entry] = error.what();
          return true;
        }
      });
      if (!program.kernels.empty()) add(stem, compile(program.kernels));
    }
    for (const std::string& entry : program.kernels) std::erase(missing, entry);
  }

  void add(const std::string& stem, const CompiledKernels& compiled) {
    const Image& cubin = compiled.cubin;
    add_image(stem, cubin);
    if (recipe_.ptx && cubin.architecture == recipe_.kernels.rbegin()->first) {
      add_image(stem, {compiled.ptx, cubin.architecture, cubin.kernels, true});
    }
  }

  void add_image(const std::string& stem, const Image& image) {
    std::string file;
    for (int copy = 1; file.empty() || produced_.members.contains(file); ++copy) {
      file = formatted("{}{}.sm_{}.{}", stem, copy > 1 ? formatted("-{}", copy) : "",
                       image.architecture, image.is_ptx ? "ptx" : "cubin");
    }
    produced_.members[file] = image.bytes;
    manifest_.images.push_back({file, sha256(image.bytes), image.architecture, image.is_ptx,
                                image.kernels, image.is_specific});
  }

  const BundleRecipe& recipe_;
  Toolkit toolkit_;
  std::vector<Unit> units_;
  Manifest manifest_;
  Produced produced_;
};

}  // namespace

Produced produce_bundle(const BundleRecipe& recipe) { return Producer(recipe).run(); }

void write_bundle(const Path& path, const Members& members) {
  if (path.extension() == ".bundle") return write_file(path, pack_members(members));
  std::error_code ignored;
  Manifest earlier;
  if (exists(path / manifest_name, ignored)) {
    earlier = about(formatted("cannot replace the bundle in {}", path),
                    [&] { return Manifest::parse(read_file(path / manifest_name)); });
  }
  create_directories(path, ignored);
  for (const auto& [name, bytes] : members) {
    if (name != manifest_name) write_file(path / name, bytes);
  }
  write_file(path / manifest_name, members.at(manifest_name), NewFile::Inputs::replace);
  for (const Manifest::Entry& image : earlier.images) {
    if (!members.contains(image.file)) remove(path / image.file, ignored);
  }
}

}  // namespace opweld
