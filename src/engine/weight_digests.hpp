// The digests of weights. Those in files are remembered until the file changes in any way.
#pragma once

#include "core/store.hpp"

namespace opweld {

class WeightDigests {
 public:
  explicit WeightDigests(const Store& store) : store_(store) {}

  /// Depends on a host tensor's type, shape and elements, and not on where they lie.
  std::string of(const Tensor& tensor);
  /// Stores what was not known before.
  void remember() const;
  /// Throws if a file has been written to since its first tensor was seen.
  void check_unchanged() const;

 private:
  struct File {
    Buffer mapping;
    std::string identity;  ///< Empty if its path is another file's by now.
    bool is_settled = false;
    std::map<std::string, std::string> digests;  ///< By place in the file.
    bool has_news = false;
  };

  File& file_of(const Buffer& buffer);

  const Store& store_;
  std::map<const MappedFile*, File> files_;
};

}  // namespace opweld
