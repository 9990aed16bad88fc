#include "device/library.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "core/text.hpp"

namespace opweld {

Path environment_path(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::vector<Path> package_folders() {
  std::error_code ignored;
  const Path program = std::filesystem::read_symlink("/proc/self/exe", ignored);
  std::vector<Path> folders;
  Dl_info self{};
  if (::dladdr(reinterpret_cast<void*>(&package_folders), &self) != 0) {
    // The Python module is in the package's folder, and the C API in its `lib`.
    const Path above = Path(self.dli_fname).parent_path().parent_path();
    folders.push_back(above.filename() == "opweld" ? above.parent_path() : above);
  }
  folders.push_back(program.parent_path().parent_path().parent_path());
  for (const Path& prefix :
       {program.parent_path().parent_path(), environment_path("VIRTUAL_ENV")}) {
    if (prefix.empty()) continue;
    for (const auto& entry : std::filesystem::directory_iterator(prefix / "lib", ignored)) {
      if (entry.path().filename().native().starts_with("python3")) {
        folders.push_back(entry.path() / "site-packages");
      }
    }
  }
  std::erase_if(folders, [](const Path& folder) { return !folder.is_absolute(); });
  return folders;
}

Library Library::open(std::string_view what, const std::vector<Path>& candidates,
                      std::string_view remedy) {
  std::string reason;
  for (const Path& path : candidates) {
    Library library;
    library.handle_ = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    library.path_ = path;
    if (library.handle_ != nullptr) return library;
    const char* error = ::dlerror();
    std::error_code ignored;
    if (path.has_parent_path() && std::filesystem::exists(path, ignored)) reason = error;
  }
  if (!reason.empty()) fail("{} cannot be loaded: {}; {}", what, reason, remedy);
  fail("{} was not found (tried {}); {}", what, join(candidates), remedy);
}

void* Library::find(const char* symbol) const { return ::dlsym(handle_, symbol); }

void* Library::require(const char* symbol) const {
  void* address = find(symbol);
  if (address == nullptr) fail("{} is too old: it has no {}", path_, symbol);
  return address;
}

std::vector<Path> toolkit_roots() {
  if (const Path root = environment_path("CUDAToolkit_ROOT"); !root.empty()) return {root};
  std::vector<Path> roots;
  const auto add = [&](const Path& root) {
    if (!root.empty() && std::count(roots.begin(), roots.end(), root) == 0) roots.push_back(root);
  };
  for (const Path& folder : package_folders()) {
    std::error_code ignored;
    if (std::filesystem::exists(folder / "nvidia/cu13", ignored)) add(folder / "nvidia/cu13");
  }
  add(environment_path("CUDA_HOME"));
  add("/usr/local/cuda");
  return roots;
}

std::vector<Path> library_paths(const std::vector<Path>& roots, const std::string& file) {
  std::vector<Path> paths;
  for (const Path& root : roots) {
    for (const char* folder : {"lib64", "lib"}) paths.push_back(root / folder / file);
  }
  return paths;
}

std::vector<Path> toolkit_library_paths(const std::string& file) {
  std::vector<Path> paths = library_paths(toolkit_roots(), file);
  paths.emplace_back(file);
  // A copy that a framework has loaded comes first: a second one would only take memory.
  if (::dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr) paths = {file};
  return paths;
}

}  // namespace opweld
