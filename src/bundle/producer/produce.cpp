#include "bundle/producer/produce.hpp"

#include <algorithm>

#include "bundle/compile.hpp"
#include "bundle/kernel_file.hpp"
#include "bundle/producer/sha256.hpp"
#include "core/files/new_file.hpp"
#include "core/text.hpp"
#include "core/version.hpp"

namespace opweld {
namespace {

class Producer {
 public:
  explicit Producer(const BundleRecipe& recipe) : recipe_(recipe) {
    manifest_.opweld_version = version();
    manifest_.operators = recipe.operators;
    manifest_.triton_version = recipe.triton_version;
    if (recipe.kernels.empty() && recipe.files.empty()) return;
    toolkit_ = find_toolkit(recipe.toolkit);
    manifest_.nvrtc_version = toolkit_.nvrtc->version();
    for (const Path& file : recipe.files) read(file);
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
  void read(const Path& path) {
    files_.push_back(read_kernel_file(path, recipe_.include_folders));
    for (const auto& [source, bytes] : files_.back().sources) {
      if (produced_.inputs.insert(weakly_canonical(source)).second) {
        manifest_.sources.push_back({source.filename(), sha256(bytes)});
      }
    }
  }

  void compile_for(int architecture, const std::map<WantedKernel, std::string>& kernels) {
    std::vector<std::string> missing;
    for (const auto& [kernel, user] : kernels) {
      if (kernel.source.empty()) {
        missing.push_back(kernel.entry);
        continue;
      }
      CompiledKernels compiled =
          compile_source(*toolkit_.nvrtc, toolkit_.root, kernel.source, kernel.entry, architecture);
      compiled.cubin.kernels[0].entry = bundle_entry(kernel.entry, kernel.source);
      add("generated", compiled);
    }
    std::map<std::string, std::string> reasons;
    for (const KernelFile& file : files_) take_kernels(file, architecture, missing, reasons);
    if (missing.empty()) return;
    const std::string& entry = missing[0];
    fail("{} needs the kernel {}, but {}", kernels.at({entry, ""}), entry,
         reasons.contains(entry) ? reasons[entry] : "none of the kernel files has that name");
  }

  // Takes from `missing` the kernels that this file defines.
  void take_kernels(const KernelFile& file, int architecture, std::vector<std::string>& missing,
                    std::map<std::string, std::string>& reasons) {
    CudaProgram program = file.program;
    std::copy_if(missing.begin(), missing.end(), std::back_inserter(program.kernels),
                 [&](const std::string& entry) {
                   const std::string name = entry.substr(0, entry.find('<'));
                   return file.mentions(name.substr(name.rfind(':') + 1));
                 });
    const auto compile = [&](const std::vector<std::string>& entries) {
      CudaProgram part = file.program;
      part.kernels = entries;
      return compile_file(toolkit_, part, recipe_.defines, architecture);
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
    manifest_.nvcc_version = std::max(manifest_.nvcc_version, compiled.nvcc_version);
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
  std::vector<KernelFile> files_;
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
