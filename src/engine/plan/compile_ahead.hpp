// Tuning goes a node at a time, so meanwhile the other threads compile the kernels that it will
// want.
#pragma once

#include <condition_variable>
#include <set>
#include <thread>
#include <tuple>

#include "core/files/store.hpp"
#include "operator/resolved.hpp"

namespace opweld {

class CompileAhead {
 public:
  /// The work goes on until the list or this object ends.
  CompileAhead(const Target& target, const Store& store);

  /// Lists a launch's kernel. Kernels are compiled in the order of the list.
  void add(const Launch& launch);
  /// Ends the list.
  void close();

 private:
  struct ListedKernel {
    std::string source;
    std::string entry;

    bool operator<(const ListedKernel& other) const {
      return std::tie(source, entry) < std::tie(other.source, other.entry);
    }
  };

  /// Waits for a kernel. Null once the work is over.
  const ListedKernel* take(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::set<ListedKernel> known_;
  std::vector<const ListedKernel*> listed_;
  std::size_t taken_ = 0;
  bool is_closed_ = false;
  std::jthread thread_;
};

}  // namespace opweld
