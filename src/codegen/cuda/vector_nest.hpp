// A LoopNest whose innermost loop is taken several elements, or lanes, at a time.
#pragma once

#include "codegen/loop_nest.hpp"
#include "codegen/tactics.hpp"

namespace opweld {

struct VectorNest {
  /// It takes the most lanes, up to 16 bytes of the widest tensor, that suit the typical shapes.
  VectorNest(const Tactic& tactic, LoopNest given, Access access);

  LoopNest nest;
  std::size_t vector_loop = 0;
  std::int64_t lanes = 1;
  /// Where the extent and the addresses allow that.
  Condition guard = true;

  /// These count a vector as one element. A formula with no reduced loop is one row.
  Shape extents;
  std::vector<std::size_t> row_loops;
  std::vector<std::size_t> element_loops;
  Dim rows = 1;
  Dim row_size = 1;

  /// By instruction, or by result. A whole vector moves in one access.
  std::vector<bool> varies_in_row;
  std::vector<bool> varies_by_lane;
  std::vector<bool> is_whole_load;
  std::vector<bool> is_whole_store;

  bool is_map() const { return !nest.formula.reduces() && nest.formula.loops->reduced.empty(); }
  /// How many rows one thread has.
  std::int64_t row_lanes() const { return nest.runs_across_rows && !is_map() ? lanes : 1; }

  /// A Dim of the nest at one lane, where the vector loop's symbol counts vectors.
  Dim at_lane(const Dim& dim, std::int64_t lane) const;
  bool changes_with_lane(const Dim& dim) const;
  /// The same with an element's index along the vector loop under another axis's name.
  std::size_t spare_axis() const { return extents.size(); }
  Dim at_spare_axis(const Dim& dim) const;

 private:
  bool takes_whole_vectors(const Tactic& tactic, const Operand& tensor, const Dim& offset);
  void classify(const Tactic& tactic);
};

}  // namespace opweld
