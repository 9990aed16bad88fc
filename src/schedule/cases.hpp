// Symbolic calls that cover what an operator accepts, for building its kernels and for checking it.
#pragma once

#include "operator/definition.hpp"

namespace opweld {

struct Case {
  Request request;
  /// For each input of the request, the example's range of elements.
  std::vector<std::pair<double, double>> ranges;
  std::string suffix;  ///< Tells it from the dense case of the same example.
};

enum class TypeCoverage {
  all,      ///< Every combination.
  in_step,  ///< Inputs that take the same types have the same type, and then a few mixed ones.
};

/// An example in each combination of types that the signature takes. `refusal`, if given, gets the
/// reason why the first of the others was refused.
std::vector<Case> cases_of(const Definition& definition, const Example& example,
                           TypeCoverage coverage, std::string* refusal = nullptr);

/// The request for tensors that may lie anywhere, so that no guard on an address is decided.
Request with_unknown_addresses(const Definition& definition, Request request);

/// Examples in which every input has the same shape, of each rank up to `rank`.
std::vector<Example> guessed_examples(const Schema& schema,
                                      const std::vector<NamedAttribute>& attributes,
                                      std::size_t rank, std::int64_t max_extent);

}  // namespace opweld
