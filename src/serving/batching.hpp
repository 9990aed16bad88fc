// How one engine's requests are joined, and a request in the form that is joined.
#pragma once

#include <bitset>

#include "engine/loaded_engine.hpp"

namespace opweld::serving {

/// The rows of one request that run together: all of them, unless they are more than a batch.
struct Part {
  /// By the input's position: dense host tensors of the port's own type, or nothing if omitted.
  std::vector<std::optional<Tensor>> inputs;
  std::vector<Extents> input_shapes;   ///< Of the omitted inputs too.
  std::vector<Extents> output_shapes;  ///< Of `Batching::outputs`.
  std::int64_t rows = 0;               ///< 0 if it can only run as it is.
  std::int64_t positions = 1;          ///< In a row, along the axes that are padded.
  /// Parts of one kind may be joined. With none, it runs alone.
  std::string kind;
};

struct Batching {
  struct Input {
    /// Whether its first axis is the batch. Otherwise, parts are joined only if it is equal in
    /// them.
    bool has_rows = false;
    std::bitset<max_rank> padded_axes;
    double pad = 0;
  };

  /// As for an engine that takes one request at a time.
  explicit Batching(Engine of) : engine(std::move(of)), inputs(engine.inputs().size()) {}

  /// Copies the inputs. Throws what `run` would for their names, types and shapes.
  std::vector<Part> parts_of(const Tensors& request) const;

  bool skips_padding() const { return state_of(engine).file.recipe.skips_padding; }

  Engine engine;
  std::vector<std::size_t> outputs;  ///< The positions of those that callers get, in rising order.
  std::vector<Input> inputs;
  /// The input whose zeros hide padding, unless the caller said how to pad.
  std::optional<std::size_t> mask;
  std::int64_t min_rows = 1;
  std::int64_t max_rows = 1;   ///< Up to which parts are joined.
  std::int64_t part_rows = 1;  ///< Above which a request is split.
  std::string batching_obstacle;
  std::string padding_obstacle;
};

/// The outputs of a request, from those of its parts.
Tensors concatenated(std::vector<Tensors> parts);

}  // namespace opweld::serving
