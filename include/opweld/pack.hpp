// Loading operators, and calling them directly.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "opweld/attribute.hpp"
#include "opweld/tensor.hpp"

namespace opweld {

class Definition;
class DirectCaller;
class PackBuilder;

/// Gives dense memory for an output, aligned to 16 bytes, on the device of the call.
using Allocator = std::function<Tensor(DType, const Extents&)>;

/// Settings for one direct call of an operator.
struct CallOptions {
  /// The stream for GPU work.
  Stream stream = nullptr;
  /// Where outputs' memory comes from, if not from opweld.
  Allocator allocate;
  /// Memory for any of the outputs, with any strides. It may overlap the inputs.
  std::vector<std::optional<Tensor>> outputs;
  /// Where an operator with no tensor input runs.
  Device device;
};

/// A handle to an operator. It may be copied, and called from several threads.
class Operator {
 public:
  /// As `demo::add_scalar`.
  std::string name() const;
  /// The version that its declaration gave.
  int version() const;

  /// Runs it on the inputs' device, tuning once for each class of shapes. Pass `std::nullopt` for
  /// an omitted input. An in-place output is its input, changed. The output of a pointwise operator
  /// has its inputs' order of axes in memory. GPU work is only enqueued, unless an output's size or
  /// a fault has to be read.
  std::vector<Tensor> operator()(const std::vector<std::optional<Tensor>>& inputs,
                                 const Attributes& attributes = {},
                                 const CallOptions& options = {}) const;

 private:
  friend struct Internals;
  explicit Operator(std::shared_ptr<const Definition> definition);

  std::shared_ptr<DirectCaller> state_;
};

/// The operators of one namespace.
class Pack {
 public:
  /// Declares operators in this program, with no shared library. Their kernels need `source`.
  Pack(const std::string& name, const std::function<void(PackBuilder&)>& declare);

  /// The namespace.
  const std::string& name() const { return name_; }
  /// Every version of every operator.
  const std::vector<Operator>& operators() const { return operators_; }
  /// The operator `name` or `namespace::name`; the newest one unless a version is given.
  const Operator& op(std::string_view name, int version = 0) const;

 private:
  friend struct Internals;
  Pack(std::string name, const std::vector<std::shared_ptr<const Definition>>& definitions);

  std::string name_;
  std::vector<Operator> operators_;
};

/// Loads a pack, which stays loaded. A pack is code: load only what you trust.
Pack load_pack(const std::filesystem::path& path);

}  // namespace opweld
