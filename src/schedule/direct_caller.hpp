// Calling one operator on real tensors, with a schedule for each class of shapes.
#pragma once

#include <mutex>
#include <unordered_map>

#include "schedule/prepared_call.hpp"

namespace opweld {

class DirectCaller {
 public:
  explicit DirectCaller(DefinitionPointer definition);

  const DefinitionPointer& definition() const { return definition_; }

  /// See Operator.
  std::vector<Tensor> call(const Given& inputs, const Attributes& attributes,
                           const CallOptions& options, CallStyle style = {});

 private:
  /// The caller holds the lock.
  std::shared_ptr<PreparedCall> find(const std::string& key, const ShapeClass& shapes) const;
  std::shared_ptr<PreparedCall> prepare(std::string key, const CallArguments& arguments,
                                        PreparedCall::Tuning tuning);
  std::vector<Tensor> call_through_copies(const Given& inputs, const Attributes& attributes,
                                          const CallOptions& options, Device device);

  DefinitionPointer definition_;
  std::mutex mutex_;
  std::unordered_multimap<std::string, std::shared_ptr<PreparedCall>> prepared_;
};

}  // namespace opweld
