// Which type each node of a graph computes in.
#pragma once

#include "opweld/engine.hpp"
#include "passes/passes.hpp"

namespace opweld {

constexpr Precision last_enumerator(Precision) { return Precision::fp8; }

struct Numerics {
  struct Kept : LayerPrecision {
    static auto fields(auto& k) { return std::tie(k.layers, k.precision); }
  };

  Precision precision = Precision::fp32;
  std::vector<Kept> kept;
  std::vector<InputRange> ranges;
  bool skips_padding = false;

  bool asks_for_eight_bits() const;
};

std::vector<Numerics::Kept> kept_in(const EngineOptions& options);

/// Those of an engine file, under options. Layers stay kept unless the precision changes, and
/// ranges unless the weights do.
Numerics with_options(Numerics numerics, const EngineOptions& options);

/// The oldest GPU that has it, as 80 for sm_80.
int least_architecture(Precision precision);

/// Throws if the device lacks one of the precisions.
void check_device(const Numerics& numerics, const Target& target);

/// The GEMMs that are to have 8 bits, and so need ranges, in a graph `with_linears`.
NodeTypes quantized_gemms(GraphData graph, const Numerics& numerics);

/// What the 8-bit GEMMs become: explicit nodes, for another runtime, or opweld's own operator.
enum class Gemms { explicit_nodes, fused };

/// Folds what is constant, and then gives each node its type. Beside GEMMs of 8 bits, that is
/// f16 on a GPU, unless it is given.
void apply_numerics(GraphData& graph, const Numerics& numerics, const Target& target, Gemms gemms,
                    std::optional<DType> beside_eight_bits = {});

/// The same for ONNX, which is taken to be for a GPU.
GraphData for_export(GraphData graph, const Numerics& numerics, DType beside_eight_bits);

}  // namespace opweld
