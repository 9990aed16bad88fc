// Shared libraries opened at run time, so that one binary starts on any machine.
#pragma once

#include <string>
#include <vector>

#include "core/files/file.hpp"

namespace opweld {

/// An open library. It is never closed: its code may run until the process ends.
class Library {
 public:
  /// The first candidate that opens; each is a path, or a name for the system's loader. The error
  /// lists what was tried, then `remedy`.
  static Library open(std::string_view what, const std::vector<Path>& candidates,
                      std::string_view remedy);

  /// Null if the library has no such symbol.
  void* find(const char* symbol) const;

  /// Throws if the library has no such symbol.
  template <class Function>
  Function* get(const char* symbol) const {
    return reinterpret_cast<Function*>(require(symbol));
  }

  /// Becomes a pointer to whatever function it is assigned to.
  struct Symbol {
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
    void* address;
  };
  /// Throws if the library has no such symbol.
  Symbol symbol(const char* name) const { return {require(name)}; }

  const Path& path() const { return path_; }

 private:
  void* require(const char* symbol) const;

  void* handle_ = nullptr;
  Path path_;
};

/// An environment variable; empty if it is not set.
Path environment_path(const char* name);

/// The `site-packages` folders of the environment that this code was installed in or runs under.
std::vector<Path> package_folders();

/// Folders that may hold a CUDA toolkit, best first: `$CUDAToolkit_ROOT` alone if it is set; else
/// NVIDIA's wheels in this Python environment, then the system's toolkit.
std::vector<Path> toolkit_roots();

/// Where a toolkit library with this file name may be under `roots`.
std::vector<Path> library_paths(const std::vector<Path>& roots, const std::string& file);

/// The same under `toolkit_roots()`, and last wherever the system's loader finds it.
std::vector<Path> toolkit_library_paths(const std::string& file);

}  // namespace opweld

/// Declares a member that points to `name` in the member `library`. The argument is expanded first,
/// so a header's `#define cuMemAlloc cuMemAlloc_v2` takes effect.
#define OPWELD_IMPORT(name) OPWELD_IMPORT_EXPANDED(name)
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares that name.
#define OPWELD_IMPORT_EXPANDED(name) decltype(&::name) name = library.get<decltype(::name)>(#name)
