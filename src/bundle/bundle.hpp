// Kernels compiled ahead of time: a manifest, and the images that it lists.
#pragma once

#include <map>

#include "bundle/kernel.hpp"

namespace opweld {

/// A bundle's files by relative path, wherever they were stored: a folder, a pack or a wheel.
using Members = std::map<std::string, std::string>;

inline constexpr const char* manifest_name = "manifest.json";
inline constexpr int bundle_format = 1;

/// Refuses a path that is absolute, has a drive letter or leaves its folder.
void check_member_path(std::string_view path);

/// Members as one string, for a pack to carry.
std::string pack_members(const Members& members);
Members unpack_members(std::string_view bytes);

struct Manifest {
  struct Source {
    std::string name;
    std::string sha256;
  };

  struct Entry {
    std::string file;
    std::string sha256;
    int architecture = 0;
    bool is_ptx = false;
    std::vector<KernelFacts> kernels;
    bool is_specific = false;  ///< As in Image.
  };

  std::string opweld_version;
  int nvrtc_version = 0;
  std::vector<std::string> operators;  ///< The signatures in the pack that it was made for.
  std::vector<Source> sources;
  std::vector<Entry> images;
  std::string digest;          ///< The SHA-256 of `text()` with this left empty.
  std::string triton_version;  ///< Empty unless Triton compiled some of it.
  int nvcc_version = 0;        ///< 0 unless nvcc did.

  std::string text() const;
  static Manifest parse(std::string_view text);
};

/// The name under which a bundle holds a kernel. One generated from source carries its digest.
std::string bundle_entry(const std::string& entry, const std::string& source);

class Bundle {
 public:
  Bundle() = default;
  explicit Bundle(Members members);

  bool contains(const std::string& entry) const;
  const Manifest& manifest() const { return manifest_; }

  /// The best image of a kernel for a GPU, listing only that kernel: the newest cubin that runs
  /// there, else PTX that a driver of `driver_version` compiles. Throws, listing what there is.
  Image find(const std::string& entry, int architecture, int driver_version) const;

 private:
  Members members_;
  Manifest manifest_;
};

}  // namespace opweld
