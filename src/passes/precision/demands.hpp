// What a lower precision needs to know of each node, and what a value's readers ask of its type.
#pragma once

#include "passes/passes.hpp"

namespace opweld {

struct NodeNature {
  enum class Kind {
    exact,        ///< A cast, a comparison, or whatever else narrowing would change.
    view,         ///< It shows or quantises its input, in whichever type that has.
    gemm,         ///< A GEMM, a convolution or an attention: where 16 bits gain the most.
    kernel,       ///< A user's, which may be the reason for the lower precision.
    sum,          ///< Its results grow with the extents.
    normalising,  ///< A norm or a softmax, whose results are small whatever it reads.
    elementwise,
    other,  ///< It moves or selects elements.
  };

  Kind kind = Kind::exact;
  /// Whether a result can be far larger or smaller than any input, as a product's can.
  bool magnifies = false;
  /// Whether it takes a sine, a floor or the like, where a large input needs all its digits.
  bool needs_digits = false;
  /// For a GEMM: whether it has so few weights that f32 costs little, as a short transform does.
  bool is_slight = false;
};

/// Each is stronger than those before it.
enum class Demand {
  none,
  preferred,  ///< Every reader would take f32, as a sum, a softmax or an output does.
  required,   ///< It becomes an angle, a coordinate or an integer.
};

struct Demands {
  std::vector<NodeNature> natures;  ///< By node.
  std::vector<Demand> on_values;

  Demands(const GraphData& graph, const Narrowing& narrowing);

  /// The strongest on any of its outputs.
  Demand on(const GraphData::Node& node) const;
};

/// Whether an input may be f32 beside others of 16 bits.
bool has_own_type(const GraphData::Node& node, std::size_t input);

/// Whether its result's type is an attribute, since its operands have 8 bits.
bool dequantizes(const GraphData::Node& node);

}  // namespace opweld
