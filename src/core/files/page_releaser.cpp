#include "core/files/page_releaser.hpp"

#include <algorithm>

namespace opweld {

void PageReleaser::add(const Buffer& part) {
  constexpr std::int64_t most_waiting_bytes = 4 << 20;
  const Path* file = file_of(part);
  if (file == nullptr) return;
  Buffer& hull = hulls_.try_emplace(file, part).first->second;
  const char* end = std::max(text_of(hull).end(), text_of(part).end());
  hull.data = std::min(hull.data, part.data);
  hull.bytes = end - text_of(hull).begin();
  waiting_bytes_ += part.bytes;
  if (waiting_bytes_ >= most_waiting_bytes) flush();
}

void PageReleaser::flush() {
  for (const auto& [file, hull] : hulls_) release_pages(hull);
  hulls_.clear();
  waiting_bytes_ = 0;
}

}  // namespace opweld
