// The content store: kernels, timings and engines, each filed under the digest of what made it.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <optional>

#include "core/file_lock.hpp"
#include "opweld/error.hpp"

namespace opweld {

/// Receives an entry's bytes, piece by piece.
using Sink = std::function<void(std::string_view)>;

/// Writes what `produce` gives, then the digest of all of it.
void write_sealed(const Sink& sink, const std::function<void(const Sink&)>& produce);

/// The content of what `write_sealed` wrote. Throws if any byte differs.
Buffer unseal(const Buffer& sealed);

/// Safe among threads and processes, any of which may be killed. Trouble with the folder is a
/// warning, never an error.
class Store {
 public:
  enum class Kind { engines, kernels, timings, digests };

  struct Entry {
    Kind kind;
    std::string key;
    Path path;
    std::int64_t bytes;
    std::chrono::sys_time<std::chrono::nanoseconds> last_use;
  };

  /// `$OPWELD_CACHE_DIR`, else `opweld` under `$XDG_CACHE_HOME` or `~/.cache`.
  static Path default_folder();

  explicit Store(Path folder = default_folder()) : folder_(std::move(folder)) {}

  const Path& folder() const { return folder_; }
  /// From now on nothing is found, so that all is made and stored again.
  void start_afresh() { is_afresh_ = true; }

  /// The entry's content. A damaged entry is reported, and counts as absent.
  std::optional<Buffer> find(Kind kind, std::string_view key) const;
  /// The same, but it throws for a damaged entry.
  std::optional<Buffer> read(Kind kind, std::string_view key) const;
  void report_damage(Kind kind, std::string_view key, const Error& error) const;

  /// Whether the entry could be written. What `produce` throws reaches the caller.
  bool put(Kind kind, std::string_view key, const std::function<void(const Sink&)>& produce) const;

  /// The stored entry, or what `make` gives, which is then stored.
  std::string remember(Kind kind, std::string_view key,
                       const std::function<std::string()>& make) const;

  /// Waits for whoever is making this entry, and has others wait while the result lives.
  FileLock lock(Kind kind, std::string_view key) const;

  /// Every entry, the last used first. Files that a Store did not write are not among them.
  std::vector<Entry> list() const;
  /// Whether someone is making an entry again, or has used it since it was listed.
  bool is_busy(const Entry& entry) const;
  /// Removes what killed processes left.
  void sweep() const;

 private:
  Path path_of(Kind kind, std::string_view key, std::string_view extension) const;

  Path folder_;
  bool is_afresh_ = false;
  mutable std::atomic<bool> warned_ = false;
};

/// The name of its folder.
std::string to_string(Store::Kind kind);

}  // namespace opweld
