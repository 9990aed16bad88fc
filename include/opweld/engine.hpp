// Building, saving and running engines.
#pragma once

#include <variant>

#include "opweld/graph.hpp"

namespace nvinfer1 {
class INetworkDefinition;
}

namespace opweld {

/// The type in which a graph's f32 tensors are computed. Inputs and outputs keep their types.
/// With int8 or fp8, that is the type of `linear`'s operands, and the rest is fp16 on a GPU.
/// `automatic`, whose name is "auto", finds the fastest mix of the others that stays within
/// `EngineOptions::tolerance` of fp32 on the `calibration` samples.
enum class Precision : std::int32_t { fp32, fp16, bf16, int8, fp8, automatic };

/// "fp32" and so on.
std::string to_string(Precision precision);
/// Reads such a name, and throws for any other.
Precision parse_precision(std::string_view name);

/// What builds and runs an engine: opweld itself, or TensorRT.
enum class Backend : std::int32_t { native, tensorrt };

/// "native" or "tensorrt".
std::string to_string(Backend backend);
/// Reads such a name, and throws for any other.
Backend parse_backend(std::string_view name);

/// Settings for `Backend::tensorrt`.
struct TensorRtOptions {
  /// The most scratch memory that its builder may plan for; 0 leaves that to TensorRT.
  std::int64_t workspace_bytes = 0;
  /// From 0, the quickest build, to 5.
  int optimization_level = 3;
  /// Plugin libraries that are not packs.
  std::vector<std::filesystem::path> plugins;
};

/// An input or output that the caller's code relies on.
struct ExpectedTensor {
  std::string name;
  std::optional<DType> dtype;
  /// Each extent must be within the engine's range; -1 stands for any.
  std::optional<Extents> shape;
};

/// Puts an operator in the place of each matching layer or node. The operator gets the layer's
/// inputs and then its weights, in the order of their first use. It also gets each attribute of the
/// replaced nodes that it declares too.
///
/// Wherever an option has `layers`, that is a glob for layers' paths, such as
/// `*.layer.0.attention`. A glob with a `/` matches nodes' names instead, and one with `::` matches
/// operators. A glob that matches nothing is an error.
struct Replacement {
  std::string layers;
  Operator op;
  Attributes attributes;
};

/// A precision for the matching layers.
struct LayerPrecision {
  std::string layers;
  Precision precision = Precision::fp32;
};

/// The largest magnitude that the input of a GEMM has to hold in 8 bits.
struct LayerRange {
  std::string layers;
  double largest = 0;
};

/// How to open an engine.
struct EngineOptions {
  /// As for `find_device`.
  std::string device = "auto";
  /// If not given, the types that the model states, on every device; for an engine file, its own.
  std::optional<Precision> precision;
  /// The range of each input's shape, in place of the model's own.
  ShapeRanges shapes;
  /// For an engine file: the packs whose callbacks it runs or, to build it again, all that it uses.
  /// TensorRT needs every pack that an engine file, an ONNX file or a network uses.
  std::vector<Pack> packs;
  /// Lets f32 GEMMs on a GPU round their operands to 10 bits.
  bool tf32 = false;
  /// Builds and tunes even if the cache has the engine. An engine file is built from its own graph.
  bool rebuild = false;
  /// Two labels that become part of the cache key. An engine file is refused unless it has the
  /// labels that are given.
  std::string name;
  std::string graph_version;
  /// Opening fails unless the engine has these inputs and outputs. If any inputs are listed, the
  /// engine must need no others.
  std::vector<ExpectedTensor> inputs;
  std::vector<ExpectedTensor> outputs;
  /// If not given, native; or for an engine file, its own.
  std::optional<Backend> backend;
  /// Used only by TensorRT.
  TensorRtOptions tensorrt;
  /// Operators to put in the place of layers. They are applied in order, before any optimisation.
  std::vector<Replacement> replace;
  /// Layers with a precision of their own. Here and in `ranges`, the last that matches counts.
  std::vector<LayerPrecision> keep;
  /// Sample inputs, along their first axis. For int8 and fp8 they give each GEMM its range, and
  /// `Precision::automatic` tries each mix on them.
  Tensors calibration;
  /// Ranges that take the place of those.
  std::vector<LayerRange> ranges;
  /// Skips the tokens that attention's mask marks as padding. The outputs hold zeros for them.
  bool skip_padding = false;
  /// For an ONNX file: fixed values for some inputs. The engine then does not have those inputs.
  Tensors constants;
  /// Weights in place of the model's own, by name: tensors, a file or a folder. The folder of a
  /// LoRA adapter is merged into the model's own. An engine file keeps its tactics and kernels.
  std::variant<std::monostate, std::filesystem::path, Weights> weights;
  /// Inner tensors that become outputs too. Each is a name or a glob: for a layer, for a tensor of
  /// an ONNX file, or else for nodes or operators. It is an error if it matches nothing.
  std::vector<std::string> taps;
  /// If there are any, the engine gives only these outputs or inner tensors, and its taps. What
  /// they do not need is not computed.
  std::vector<std::string> only;
  /// For `Precision::automatic`: the relative L2 error from fp32 that it may have; 0.01 if not
  /// given.
  std::optional<double> tolerance;
};

/// An input or output of an engine.
struct TensorSpec {
  std::string name;
  DType dtype = f32;
  Shape shape;
  ShapeRange range;         ///< For a shape input, the range of its numbers.
  std::vector<DType> also;  ///< Other types that an input takes.
  double scale = 1;         ///< An int8 element stands for itself times this.
  bool optional = false;
  bool is_shape = false;  ///< An input of host integers.
};

/// Settings for one run.
struct RunOptions {
  /// The stream for GPU work. It has finished when `run` returns.
  Stream stream = nullptr;
  /// Where outputs' memory comes from, if not from opweld.
  Allocator allocate;
};

class ExecutionPool;
class ExecutionState;
struct LoadedEngine;

/// The memory and state for one run at a time. Use one for each thread or stream.
class Execution {
 public:
  Execution(Execution&&) noexcept;
  Execution& operator=(Execution&&) noexcept;
  ~Execution();

  /// Sets the inputs' shapes; for a shape input, its numbers. If it throws, the shapes are
  /// unchanged.
  void set_shapes(const std::map<std::string, Extents, std::less<>>& shapes);
  /// An output's shape for the current input shapes. A data-dependent extent is its upper bound
  /// until `synchronize`, or `Dim::unbounded` if it has none.
  Extents output_shape(std::string_view name) const;

  /// Starts a run on the caller's dense inputs and outputs, which are on the engine's device, and
  /// sets the shapes from them. Once warm it neither allocates nor waits. A CPU finishes at once.
  void enqueue(const Tensors& buffers, Stream stream = nullptr);
  /// Waits for the last `enqueue`, and throws any fault that it found, such as a bad index.
  void synchronize();

  /// Runs to the end. Inputs may be strided, and may be on the host. If all of them are on the
  /// host, so are the outputs.
  Tensors run(const Tensors& inputs, const RunOptions& options = {});

 private:
  friend struct Internals;
  explicit Execution(std::shared_ptr<const LoadedEngine> engine);

  std::unique_ptr<ExecutionState> state_;
};

/// A tuned graph with its weights. It is immutable: copies share it, and threads may too.
class Engine {
 public:
  /// Its inputs and outputs, in the model's order.
  const std::vector<TensorSpec>& inputs() const;
  const std::vector<TensorSpec>& outputs() const;
  /// The device, precision and back end that it was built for.
  Device device() const;
  /// Never `automatic`: then it is the one that was chosen.
  Precision precision() const;
  /// The layers with a precision of their own, as `EngineOptions::keep` takes them.
  std::vector<LayerPrecision> kept() const;
  Backend backend() const;
  /// Its cache key: a digest of everything that went into it.
  const std::string& key() const;
  /// Whether opening it had to build it or, for other weights, to tune or compile any step.
  bool was_built() const;
  /// Why its runs cannot be recorded in a CUDA graph; empty if they can.
  const std::string& capture_obstacle() const;

  /// Writes the engine file, complete or not at all. It refuses to replace a file that the engine
  /// was made from, unless that is an engine file.
  void save(const std::filesystem::path& path) const;

  /// A new execution, with memory of its own.
  Execution execution() const;
  /// `Execution::run` on an execution from the engine's small pool. Any thread may call it, and
  /// waits if all are in use.
  Tensors run(const Tensors& inputs, const RunOptions& options = {}) const;

 private:
  friend struct Internals;
  explicit Engine(std::shared_ptr<const LoadedEngine> loaded);

  std::shared_ptr<const LoadedEngine> state_;
  std::shared_ptr<ExecutionPool> pool_;
};

/// A line for each step, with its tactic.
std::string to_string(const Engine& engine);

/// Adds inputs, operators and outputs to an empty graph.
using GraphFunction = std::function<void(Graph&)>;

/// The engine for a graph: from the cache, or else built, tuned and stored there.
Engine open_engine(const GraphFunction& define, Weights weights, const EngineOptions& options = {});

/// Adds inputs, layers and outputs to a strongly typed network. The weights outlive the build.
using NetworkFunction = std::function<void(nvinfer1::INetworkDefinition&, const Weights&)>;

/// The TensorRT engine for a network. The function runs only if the cache lacks the engine, so
/// `graph_version` must be given, and changed whenever the function is.
Engine open_engine(const NetworkFunction& fill, const Weights& weights,
                   const EngineOptions& options);

/// Writes a graph as ONNX, with large weights in `FILE.data`, and returns the files. The
/// precision is fp32 unless given, and the device serves only to calibrate.
std::vector<std::filesystem::path> export_onnx(const GraphFunction& define, Weights weights,
                                               const std::filesystem::path& file,
                                               const EngineOptions& options = {});

}  // namespace opweld
