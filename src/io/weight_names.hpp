// Finding a weight under any of the names that transformers and PyTorch give it.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace opweld {

/// Without the prefix that a head or a wrapper adds, as `bert.` or `module.`, and with a norm's
/// `gamma` and `beta` as `weight` and `bias`.
std::string plain_name(std::string_view name);

/// Whether a weight is of a head for masked tokens or the like, which no graph of opweld's reads.
bool is_pretraining_head(std::string_view name);

class WeightNames {
 public:
  void add(const std::string& name) { by_plain_name_.emplace(plain_name(name), name); }

  /// The name itself if it was added, or else the only one with the same `plain_name`.
  std::optional<std::string> find(const std::string& name) const;

 private:
  std::multimap<std::string, std::string> by_plain_name_;
};

}  // namespace opweld
