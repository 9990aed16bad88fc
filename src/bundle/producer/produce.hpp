// Making a bundle from CUDA C++. The same input gives the same bytes, on any machine.
#pragma once

#include <set>

#include "bundle/bundle.hpp"
#include "core/files/file.hpp"

namespace opweld {

/// A kernel to instantiate.
struct WantedKernel {
  std::string entry;
  std::string source;  ///< Empty for a kernel of the recipe's files.
  bool operator<(const WantedKernel& other) const {
    return std::tie(entry, source) < std::tie(other.entry, other.source);
  }
};

struct BundleRecipe {
  std::vector<Path> files;
  std::vector<Path> include_folders;
  std::vector<std::string> defines;
  /// The kernels for each architecture, each with who needs it.
  std::map<int, std::map<WantedKernel, std::string>> kernels;
  std::vector<std::string> operators;  ///< For the manifest.
  bool ptx = false;                    ///< Also keep the newest architecture's PTX, for later GPUs.
  Path toolkit;                        ///< Empty to search for one.

  std::vector<Image> images;   ///< What another compiler made.
  std::string triton_version;  ///< If that was Triton.
  Members data;                ///< Other files for it to carry.
};

struct Produced {
  Members members;
  std::set<Path> inputs;  ///< The files and the headers that they include.
};

Produced produce_bundle(const BundleRecipe& recipe);

/// Writes one file if `path` ends in `.bundle`, else a folder. In a folder, it replaces the images
/// of an earlier bundle and touches nothing else.
void write_bundle(const Path& path, const Members& members);

}  // namespace opweld
