// Writing a Dim in a host's own arithmetic, which has few operations.
#pragma once

#include <optional>
#include <unordered_map>

#include "opweld/dim.hpp"

namespace opweld {

/// A number in it is known by an index that the host chooses.
class DimLowering {
 public:
  /// The comparisons give 1 or 0.
  enum class Operation { add, subtract, multiply, floor_divide, min, max, equal, less };

  virtual ~DimLowering() = default;

  /// Each distinct part is written once. The host will compute both arms of a select.
  int lower(const Dim& dim);

 protected:
  /// For a part that the host has another way to get.
  virtual std::optional<int> given(const Dim&) { return std::nullopt; }
  /// What was written so far will be written again if it is needed.
  void forget() { written_.clear(); }

  virtual int constant(std::int64_t value) = 0;
  virtual int symbol(std::string_view name) = 0;
  virtual int apply(Operation operation, int a, int b) = 0;

 private:
  int write(const Dim& dim);
  int fold(Operation operation, const Shape& operands);
  int divisor(const Dim& dim);

  std::unordered_map<Dim, int> written_;
};

}  // namespace opweld
