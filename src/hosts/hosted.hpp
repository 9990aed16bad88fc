// Operators as a host's adapter sees them. An adapter is compiled with each pack, so the headers
// that it includes have only each other and the public ones.
#pragma once

#include <mutex>

#include "hosts/node.hpp"
#include "opweld/dim.hpp"
#include "opweld/error.hpp"
#include "opweld/pack.hpp"

namespace opweld {

struct TensorType {
  DType dtype = f32;
  Shape shape;
};

struct HostedOperator {
  enum class Input { tensor, optional, variadic, shape };

  explicit HostedOperator(Operator hosted);

  const Schema& schema() const;
  /// `from_node`, with the operator's name in its errors.
  NodeSettings settings(Attributes given) const;
  /// The outputs' types. The numbers of shape inputs, and data-dependent extents, become symbols
  /// that start with `?`.
  std::vector<TensorType> infer(const NodeSettings& settings,
                                const std::vector<TensorType>& inputs) const;

  Operator op;
  std::string space;
  std::string name;
  std::string version;
  std::vector<Input> inputs;
  Attributes attributes;  ///< As `node_attributes` gives them.
  bool runs_on_cuda = false;
};

/// Those of the pack that this code is linked into.
const std::vector<HostedOperator>& hosted_operators();

/// One node's calls, for a host that owns the outputs and whose inputs must not change. Threads may
/// share it.
class HostCall {
 public:
  /// Dense memory for the output at a position.
  using Allocate = std::function<Tensor(std::size_t, DType, const Extents&)>;

  /// With `at_bounds`, every output is allocated before the run, at its largest.
  HostCall(const HostedOperator& hosted, NodeSettings settings, bool at_bounds = false);

  /// Otherwise one whose shape depends on the data is allocated after the run, which then waits.
  void run(std::vector<std::optional<Tensor>> inputs, Device device, Stream stream,
           const Allocate& allocate);

 private:
  struct Outputs;
  std::shared_ptr<const Outputs> outputs_for(const std::vector<std::optional<Tensor>>& inputs);

  const HostedOperator& hosted_;
  NodeSettings settings_;
  bool at_bounds_;
  std::mutex mutex_;
  std::shared_ptr<const Outputs> last_;
};

/// A dense tensor in a host's memory.
Tensor borrow(const void* data, DType dtype, const Extents& shape, Device device);

/// The GPU of the calling thread's context.
Device current_gpu();

}  // namespace opweld
