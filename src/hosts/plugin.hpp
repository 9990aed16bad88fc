// An operator as a layer of an engine that a host builds, as TensorRT does. The host asks for types
// with no shapes and for shapes with no types, in any order; it picks layouts and times tactics; it
// saves the layer as bytes; and it runs it on memory of its own.
//
// Its inputs here are only the tensors. The numbers of shape inputs come with `output_shapes`.
#pragma once

#include "core/dim/dim_lowering.hpp"
#include "hosts/hosted.hpp"

namespace opweld {

struct PluginTensor {
  DType dtype = f32;
  Layout layout = Layout::linear;
  double scale = 1;
  Extents shape;  ///< With -1 for what is not known yet.
  Extents opt;    ///< This and `max` are only for `configure`.
  Extents max;
};

using PluginTensors = std::span<const PluginTensor>;

/// The host's expressions for extents.
class PluginShapes : public DimLowering {
 public:
  virtual std::optional<std::int64_t> constant_value(int number) const = 0;
  /// The extent that a scalar output will hold.
  virtual int declare_size(int output, int typical, int upper) = 0;

  std::map<std::string, int, std::less<>> symbols;

 private:
  int symbol(std::string_view name) final { return symbols.find(name)->second; }
};

/// Every method throws an Error that names the operator. A span of tensors has inputs, then
/// outputs.
class Plugin {
 public:
  using Numbers = std::vector<std::vector<int>>;

  /// `hosted` must outlive it and its copies.
  Plugin(const HostedOperator& hosted, Device::Kind device, Attributes given);
  /// From what `save` gave.
  Plugin(const HostedOperator& hosted, Device::Kind device, std::string_view saved);
  /// Has everything but what `prepare` loaded.
  Plugin(const Plugin& other);
  Plugin& operator=(const Plugin&) = delete;
  ~Plugin();

  const HostedOperator& hosted() const;
  std::size_t output_count() const;
  /// The input that an output overwrites, or -1.
  int aliased_input(std::size_t output) const;
  /// Equal only for the same operator, attributes and kernels.
  std::string timing_id() const;
  /// As `demo::circ_pad(pads=[1,1])`.
  std::string describe() const;

  /// For a host that takes a data-dependent size only as i32.
  void narrow_sizes();

  std::vector<DType> output_types(const std::vector<DType>& inputs);
  Numbers output_shapes(const Numbers& inputs, const Numbers& shape_inputs, PluginShapes& host);
  /// Whether some combination of types and layouts starts with these.
  bool supports(PluginTensors first, std::size_t inputs);

  struct Configuration {
    std::vector<std::int32_t> tactics;  ///< Those worth timing. 0 is always a tactic too.
    std::int64_t workspace = 0;         ///< Enough for every tactic and shape.
  };
  Configuration configure(PluginTensors tensors);

  std::string save() const;

  void set_tactic(std::int32_t tactic);
  /// Loads the kernels, unless only shapes have changed.
  void prepare(PluginTensors tensors);
  /// Once prepared, it neither allocates nor waits. So a kernel's fault is not thrown: its message
  /// is returned by a later call.
  std::string enqueue(PluginTensors tensors, std::span<void* const> addresses, void* workspace,
                      Stream stream);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace opweld
