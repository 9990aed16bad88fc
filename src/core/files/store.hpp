// The content store: kernels, timings and engines, each filed under the digest of what made it.
#pragma once

#include <atomic>
#include <chrono>
#include <cmath>
#include <functional>
#include <mutex>
#include <optional>
#include <set>

#include "core/files/file_lock.hpp"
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
  enum class Kind { engines, kernels, timings };

  struct Entry {
    Kind kind;
    std::string key;
    Path path;
    std::int64_t bytes;
    std::chrono::sys_time<std::chrono::nanoseconds> last_use;
  };

  /// In `$OPWELD_CACHE_DIR`; else in `opweld` under `$XDG_CACHE_HOME` or `~/.cache`, which only its
  /// owner can open.
  Store();
  explicit Store(Path folder);

  const Path& folder() const { return folder_; }
  /// `$OPWELD_CACHE_SIZE`, else 10 GB. Storing an entry evicts others to stay within it.
  double max_bytes() const { return max_bytes_; }
  /// From now on it finds only what it goes on to store, so that all is made again, once.
  void start_afresh() { fresh_.emplace(); }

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
  /// The least recently used entries, without which the rest fit in `max_bytes` and were all used
  /// in the last `days`. None of them is being made or used.
  std::vector<Entry> beyond_limits(double max_bytes, double days = HUGE_VAL) const;
  /// Removes what killed processes left.
  void sweep() const;

 private:
  Path path_of(Kind kind, std::string_view key, std::string_view extension) const;
  bool is_outdated(const Path& entry) const;
  void make_folder(Kind kind) const;
  void evict_for(const Path& newest) const;

  Path folder_;
  double max_bytes_;
  bool is_private_ = false;
  mutable std::mutex mutex_;
  mutable std::optional<std::set<Path>> fresh_;  ///< What it has stored since `start_afresh`.
  mutable std::atomic<bool> warned_ = false;
};

/// The name of its folder.
std::string to_string(Store::Kind kind);

}  // namespace opweld
