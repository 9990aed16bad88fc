// `release_pages` for many parts of files, which may be too small to be worth a system call each.
#pragma once

#include <map>

#include "core/files/file.hpp"

namespace opweld {

/// It releases the parts a few megabytes at a time, with whatever lies between them in a file.
class PageReleaser {
 public:
  PageReleaser() = default;
  PageReleaser(const PageReleaser&) = delete;
  PageReleaser& operator=(const PageReleaser&) = delete;
  ~PageReleaser() { flush(); }

  void add(const Buffer& part);

 private:
  void flush();

  std::map<const Path*, Buffer> hulls_;  ///< For each mapping of a file.
  std::int64_t waiting_bytes_ = 0;
};

}  // namespace opweld
