// The content store: kernels, timings and engines, each filed under the digest of what made it.
#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "core/file.hpp"

namespace opweld {

/// Receives an entry's bytes, piece by piece.
using Sink = std::function<void(std::string_view)>;

/// Writes what `produce` gives, then the digest of all of it.
void write_sealed(const Sink& sink, const std::function<void(const Sink&)>& produce);

/// The content of what `write_sealed` wrote. Throws if any byte differs.
Buffer unseal(const Buffer& sealed);

/// Safe among threads and processes. Trouble with the folder is a warning, never an error.
class Store {
 public:
  /// `$OPWELD_CACHE_DIR`, else `opweld` under `$XDG_CACHE_HOME` or `~/.cache`.
  static Path default_folder();

  explicit Store(Path folder = default_folder()) : folder_(std::move(folder)) {}

  /// The entry's content. A damaged entry is reported, and counts as absent.
  std::optional<Buffer> find(std::string_view kind, std::string_view key) const;

  /// Whether the entry could be written.
  bool put(std::string_view kind, std::string_view key,
           const std::function<void(const Sink&)>& produce) const;

  /// The stored entry, or what `make` gives, which is then stored.
  std::string remember(std::string_view kind, std::string_view key,
                       const std::function<std::string()>& make) const;

 private:
  Path folder_;
  mutable std::atomic<bool> warned_ = false;
};

}  // namespace opweld
