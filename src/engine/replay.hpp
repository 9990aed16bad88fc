// Recorded CUDA graphs, by the shapes and addresses that they were recorded with.
#pragma once

#include <list>
#include <vector>

#include "core/text.hpp"
#include "device/gpu.hpp"

namespace opweld {

class ReplayCache {
 public:
  /// No key is empty, or longer than `key_length`.
  ReplayCache(const Gpu& gpu, std::size_t capacity, std::size_t key_length)
      : gpu_(gpu), recorder_(gpu.new_stream()), entries_(capacity) {
    for (Entry& entry : entries_) entry.key.reserve(key_length);
  }

  /// Does the work of `enqueue` on `stream`: directly the first time that it sees a key, and from
  /// the second by replaying a recording. So addresses that never come back cost no recording.
  template <class Enqueue>
  void run(const std::vector<std::int64_t>& key, Stream stream, const Enqueue& enqueue) {
    auto entry = entries_.begin();
    while (entry != entries_.end() && entry->key != key) ++entry;
    if (entry == entries_.end()) {
      enqueue(stream);
      // The oldest entry is used again, so that a new key allocates nothing.
      entries_.splice(entries_.begin(), entries_, std::prev(entries_.end()));
      entries_.front().graph = nullptr;
      entries_.front().key = key;
      return;
    }
    entries_.splice(entries_.begin(), entries_, entry);
    try {
      if (!entry->graph && records_) {
        entry->graph = gpu_.capture(recorder_.get(), [&] { enqueue(recorder_.get()); });
      }
    } catch (const Error& error) {
      // Another library's engine may turn out to wait for the device.
      warn(formatted("going on without CUDA graphs: {}", error.what()));
      records_ = false;
    }
    entry->graph ? gpu_.replay(entry->graph, stream) : enqueue(stream);
  }

  /// For when memory that the recordings use has moved.
  void forget() {
    for (Entry& entry : entries_) entry.graph = nullptr;
  }

 private:
  struct Entry {
    std::vector<std::int64_t> key;
    Handle graph;
  };

  const Gpu& gpu_;
  Handle recorder_;
  bool records_ = true;
  std::list<Entry> entries_;  ///< The last used comes first.
};

}  // namespace opweld
