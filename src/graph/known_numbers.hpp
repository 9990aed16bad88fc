// Small tensors whose elements follow from shapes and constants.
#pragma once

#include "graph/graph_data.hpp"

namespace opweld {

/// No larger tensor's elements are followed.
inline constexpr std::int64_t max_known_elements = 64;

/// The elements of an integer or bool tensor in row-major order, if they are known when it is
/// built.
std::optional<Shape> known_numbers(const GraphData::Value& value);

/// The same for each result of a node, from its formula and from what is known of its inputs. A
/// float is followed too while its arithmetic is exact, as in `floor(extent * 0.5)`.
std::vector<std::optional<Fractions>> known_results(const GraphData& graph,
                                                    const GraphData::Node& node,
                                                    const Request& request,
                                                    const ResolvedSignature& signature);

/// What a cast or a primitive gives for integers; nothing if a Dim cannot say.
std::optional<Dim> integer_result(const Instruction& step, const Shape& operands);

}  // namespace opweld
