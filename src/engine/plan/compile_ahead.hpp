// Tuning goes a node at a time, so meanwhile the other threads compile the kernels that it will
// want.
#pragma once

#include <set>
#include <thread>
#include <tuple>

#include "core/files/store.hpp"
#include "graph/graph_data.hpp"
#include "schedule/size_class.hpp"

namespace opweld {

class CompileAhead {
 public:
  CompileAhead(const Target& target, const Store& store) : target_(target), store_(store) {}

  /// Lists the kernels of one plan. They are compiled in the order of the list.
  void add(GraphData& graph, const SizeClass& sizes);
  /// The work goes on until the list or this object ends.
  void start();

 private:
  struct ListedKernel {
    std::string source;
    std::string entry;

    bool operator<(const ListedKernel& other) const {
      return std::tie(source, entry) < std::tie(other.source, other.entry);
    }
  };

  const Target& target_;
  const Store& store_;
  std::set<ListedKernel> known_;
  std::vector<const ListedKernel*> listed_;
  std::jthread thread_;
};

}  // namespace opweld
