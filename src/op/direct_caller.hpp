// Calling one operator on real tensors, with a schedule for each class of shapes.
#pragma once

#include <mutex>
#include <unordered_map>

#include "op/definition.hpp"
#include "opweld/pack.hpp"

namespace opweld {

/// A dense tensor from the caller's allocator if there is one, else from ours.
Tensor allocate_with(const Allocator& allocator, DType dtype, const Extents& shape, Device device);

class DirectCaller {
 public:
  explicit DirectCaller(DefinitionPointer definition);
  ~DirectCaller();

  const DefinitionPointer& definition() const { return definition_; }

  /// See Operator.
  std::vector<Tensor> call(const std::vector<std::optional<Tensor>>& inputs,
                           const Attributes& attributes, const CallOptions& options);

 private:
  class Prepared;

  DefinitionPointer definition_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Prepared>> prepared_;
};

}  // namespace opweld
