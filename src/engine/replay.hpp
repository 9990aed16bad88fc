// Recorded CUDA graphs, by the shapes and addresses that they were recorded with.
#pragma once

#include <algorithm>
#include <vector>

#include "core/text.hpp"
#include "device/gpu.hpp"

namespace opweld {

using ReplayKey = std::vector<std::int64_t>;

inline std::size_t hash_of_key(const ReplayKey& key) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(key.data()), key.size() * sizeof key[0]});
}

class ReplayCache {
 public:
  /// No key is empty, or longer than `key_length`.
  ReplayCache(const Gpu& gpu, std::size_t capacity, std::size_t key_length)
      : gpu_(gpu),
        recorder_(gpu.new_stream()),
        entries_(capacity),
        hashes_(capacity),
        last_uses_(capacity) {
    for (Entry& entry : entries_) entry.key.reserve(key_length);
  }

  /// Does the work of `enqueue` on `stream`: directly the first time that it sees a key, and once
  /// the key has come back by replaying a recording. So fresh addresses cost no recording.
  template <class Enqueue>
  void run(const ReplayKey& key, Stream stream, const Enqueue& enqueue) {
    const std::size_t hash = hash_of_key(key);
    std::size_t at = 0;
    while (at < entries_.size() && (hashes_[at] != hash || entries_[at].key != key)) ++at;
    if (at == entries_.size()) {
      enqueue(stream);
      return replace_oldest(key, hash);
    }
    Entry& entry = entries_[at];
    if (clock_ - last_uses_[at] > rare_gap()) entry.returns_to_record = returns_of_a_common_key;
    last_uses_[at] = ++clock_;
    try {
      if (!entry.graph && records_ && --entry.returns_to_record <= 0) {
        entry.graph = gpu_.capture(recorder_.get(), [&] { enqueue(recorder_.get()); });
      }
    } catch (const Error& error) {
      // Another library's engine may turn out to wait for the device.
      warn(formatted("going on without CUDA graphs: {}", error.what()));
      records_ = false;
    }
    if (entry.graph) {
      gpu_.replay(entry.graph, stream);
    } else {
      enqueue(stream);
    }
  }

  /// For when memory that the recordings use has moved.
  void forget() {
    for (Entry& entry : entries_) entry.graph = nullptr;
  }

 private:
  struct Entry {
    ReplayKey key;
    Handle graph;
    int returns_to_record = 0;
  };

  // A graph takes host memory, and recording it costs as much as several runs. So once the cache
  // is full or warm, a key must prove common first. Rare shapes then never grow the process.
  static constexpr int returns_of_a_common_key = 6;
  std::int64_t rare_gap() const { return 2 * std::ssize(entries_); }

  // The entry is used again, so that a new key allocates nothing.
  void replace_oldest(const ReplayKey& key, std::size_t hash) {
    const auto at = std::ranges::min_element(last_uses_) - last_uses_.begin();
    Entry& entry = entries_[at];
    entry.returns_to_record =
        entry.key.empty() && clock_ < rare_gap() ? 1 : returns_of_a_common_key;
    entry.graph = nullptr;
    entry.key = key;
    hashes_[at] = hash;
    last_uses_[at] = ++clock_;
  }

  const Gpu& gpu_;
  Handle recorder_;
  bool records_ = true;
  std::vector<Entry> entries_;
  // Apart from the entries, so that a search reads little memory.
  std::vector<std::size_t> hashes_;
  std::vector<std::int64_t> last_uses_;
  std::int64_t clock_ = 0;
};

}  // namespace opweld
