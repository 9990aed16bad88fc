#include "schedule/size_class.hpp"

#include "core/dim/dim_node.hpp"
#include "core/text.hpp"

namespace opweld {

Condition SizeClass::holds() const {
  return count >= least && (most == Dim::unbounded ? Condition(true) : count <= most);
}

// It helps only if the condition depends on the count's symbols through their product alone.
Condition SizeClass::within(const Condition& condition) const try {
  if (count.is_constant() || condition.always()) return condition;
  Dim first;
  for_each_symbol(count, [&](const Dim& symbol) { first = symbol; });
  const auto with_count = [&](const Dim& stand_in) {
    return substitute(condition.indicator(), [&](const Dim& symbol) {
      return identical(symbol, first)               ? stand_in
             : mentions(count, symbol_name(symbol)) ? 1
                                                    : symbol;
    });
  };
  if (!identical(with_count(count), condition.indicator())) return condition;
  return Condition(
      with_count(Dim::symbol("&count", std::max(least, count.min()), std::min(most, count.max()))));
} catch (const Error&) {
  // An extent of 1 may make no sense, as for a convolution's image.
  return condition;
}

std::string to_string(const SizeClass& sizes) {
  return formatted("{} in {}..{}", sizes.count, std::max(sizes.least, sizes.count.min()),
                   sizes.most == Dim::unbounded ? "" : std::to_string(sizes.most));
}

}  // namespace opweld
