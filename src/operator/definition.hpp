// An operator as everything that runs it sees it, whether it was declared here or in a pack.
#pragma once

#include <filesystem>

#include "bundle/bundle.hpp"
#include "operator/resolved.hpp"
#include "opweld/pack.hpp"
#include "opweld/pack_abi.h"

namespace opweld {

/// The memory and threads for one run of a callback.
struct Frame {
  std::span<const View> tensors;
  void* workspace = nullptr;
  Stream stream = nullptr;
  void (*parallel_for)(std::int64_t, std::int64_t, opweld_task, void*) = nullptr;
  const std::int64_t* numbers = nullptr;  ///< The values of the tactic's `numbers`.
};

/// A live callback; see Callback.
class Body {
 public:
  virtual ~Body() = default;
  virtual std::vector<std::string> candidates(const Frame& frame) = 0;
  virtual void prepare(const Frame& frame, std::string_view choice) = 0;
  virtual void run(const Frame& frame) = 0;
};

class OnnxForm;
/// Writes a built-in operator as ONNX nodes, and returns the name of its first output.
using OnnxWriter = std::string (*)(OnnxForm&);

/// Immutable. Errors do not name the operator; callers add that.
class Definition {
 public:
  virtual ~Definition() = default;

  virtual const Schema& schema() const = 0;
  virtual ResolvedSignature signature(const Request& request) const = 0;
  /// Those that take the request's types on its target, and whose guards can hold.
  virtual std::vector<ResolvedTactic> tactics(const Request& request) const = 0;
  /// The callback of one of those tactics. It must not outlive this.
  virtual std::unique_ptr<Body> open(const Request& request, const std::string& tactic) const = 0;

  virtual const Bundle& bundle() const = 0;
  /// Changes whenever its code does. Empty if that cannot be told, and then nothing is cached.
  virtual const std::string& digest() const = 0;
  /// The file of its pack, if it came from one.
  virtual std::filesystem::path library() const { return {}; }
  /// Null unless standard ONNX has it.
  virtual OnnxWriter onnx_writer() const { return nullptr; }

  const std::string& name() const { return schema().id.name; }
  /// Tells it from any other operator of its name in this process.
  std::string identity() const {
    return digest().empty() ? std::to_string(reinterpret_cast<std::uintptr_t>(this)) : digest();
  }
};

using DefinitionPointer = std::shared_ptr<const Definition>;

const DefinitionPointer& definition_of(const Operator& op);

/// Throws, asking for its pack, if it is not among `operators`.
const DefinitionPointer& find_operator(const std::vector<DefinitionPointer>& operators,
                                       const OperatorId& id);

/// Runs `declare`, and checks what it declared.
std::vector<DefinitionPointer> declare_operators(const std::string& pack_name,
                                                 const std::function<void(PackBuilder&)>& declare,
                                                 const std::string& digest);

}  // namespace opweld
