// Which of a graph's constants show which of its source's named weights, so that others can take
// their place.
#pragma once

#include <set>

#include "device/target.hpp"
#include "opweld/weights.hpp"

namespace opweld {

struct GraphData;

struct NamedWeight {
  /// A constant of the graph, as a view of the weight in row-major order.
  struct Shown {
    int value = -1;
    std::vector<std::int64_t> strides;
    std::int64_t offset = 0;
    static auto fields(auto& s) { return std::tie(s.value, s.strides, s.offset); }
  };

  std::string name;
  DType dtype = f32;
  std::vector<std::int64_t> shape;
  std::vector<Shown> views;
  /// If its elements have shaped the graph, as an exponent or an extent may, their digest.
  std::string fixed_digest;
  /// Whether it may be an ordinary constant rather than a trained weight. A set of other weights
  /// may then leave it out.
  bool is_optional = false;

  static auto fields(auto& w) {
    return std::tie(w.name, w.dtype, w.shape, w.views, w.fixed_digest, w.is_optional);
  }
};

struct WeightTable {
  std::vector<NamedWeight> weights;
  std::vector<std::string> unused;  ///< The source's other tensors.
  std::vector<Property> settings;   ///< `Weights::settings`.

  static auto fields(auto& t) { return std::tie(t.weights, t.unused, t.settings); }
};

/// `NamedWeight::fixed_digest`, for a host tensor.
std::string digest_of_elements(const Tensor& tensor, DType dtype);

/// Follows weights while a graph is written. It knows a view of one by its memory.
class WeightTracker {
 public:
  /// What its source says about a tensor.
  struct Role {
    bool is_optional = false;
    /// Whether it is known not to be a setting, such as a resize's scales. A large float tensor is
    /// never a setting.
    bool is_trained = false;
  };

  /// Counts a tensor of the source, which the graph may never use.
  void add_name(std::string_view name) { names_.emplace(name); }
  /// Whether a tensor starts where one that it follows does. Their views could not be told apart.
  bool follows(const Tensor& tensor) const { return by_address_.contains(tensor.data()); }
  /// Starts to follow a host tensor. Returns the first that had this name.
  Tensor add(const std::string& name, const Tensor& tensor, Role role);

  /// Notes that a constant's elements have been built into the graph, if it is a weight.
  void fix(const GraphData& graph, int value);
  /// Runs rules on a graph, and fixes each weight that they take a reader from.
  void watch(GraphData& graph, void (*rewrite)(GraphData&));
  /// Whether a constant is a trained weight of floats, which nothing should be folded from yet.
  bool is_trained(const GraphData& graph, int value) const;

  /// For a graph that has been pruned.
  WeightTable table(const GraphData& graph) const;

 private:
  struct Followed {
    Tensor tensor;
    Role role;
  };

  /// Empty if the value shows none.
  std::string weight_in(const GraphData& graph, int value) const;
  /// For each weight, the constant that each of its readers reads.
  std::map<std::string, std::vector<int>> reads_in(const GraphData& graph) const;

  std::set<std::string> names_;
  std::set<std::string> fixed_;
  std::map<std::string, Followed> followed_;
  std::map<const void*, std::string> by_address_;
};

}  // namespace opweld
