// Recorded CUDA graphs, by the shapes and addresses that they were recorded with.
#pragma once

#include <list>
#include <vector>

#include "device/gpu.hpp"

namespace opweld {

class ReplayCache {
 public:
  explicit ReplayCache(const Gpu& gpu) : gpu_(gpu), recorder_(gpu.new_stream()) {}

  /// Does the work of `enqueue` on `stream`: directly the first time that it sees a key, and from
  /// the second by replaying a recording. So addresses that never come back cost no recording.
  template <class Enqueue>
  void run(const std::vector<std::int64_t>& key, Stream stream, const Enqueue& enqueue) {
    auto entry = entries_.begin();
    while (entry != entries_.end() && entry->key != key) ++entry;
    if (entry == entries_.end()) {
      enqueue(stream);
      if (entries_.size() == capacity) entries_.pop_back();
      entries_.push_front({key});
      return;
    }
    entries_.splice(entries_.begin(), entries_, entry);
    if (!entry->graph)
      entry->graph = gpu_.capture(recorder_.get(), [&] { enqueue(recorder_.get()); });
    gpu_.replay(entry->graph, stream);
  }

 private:
  static constexpr std::size_t capacity = 64;

  struct Entry {
    std::vector<std::int64_t> key;
    Handle graph;
  };

  const Gpu& gpu_;
  Handle recorder_;
  std::list<Entry> entries_;  ///< The last used comes first.
};

}  // namespace opweld
