#include "schedule/direction.hpp"

namespace opweld {
namespace {

bool set_in(ArgumentData& argument, bool is_backwards) {
  bool is_found = false;
  for (Dim& number : argument.numbers) {
    if (!identical(number, backwards_symbol())) continue;
    number = is_backwards ? 1 : 0;
    is_found = true;
  }
  for (ArgumentData& member : argument.members) is_found |= set_in(member, is_backwards);
  return is_found;
}

}  // namespace

const Dim& backwards_symbol() {
  static const Dim symbol = Dim::symbol("&backwards", 0, 1);
  return symbol;
}

bool set_direction(ResolvedTactic& tactic, bool is_backwards) {
  bool is_found = false;
  for (Launch& launch : tactic.launches) {
    for (ArgumentData& argument : launch.arguments) is_found |= set_in(argument, is_backwards);
  }
  return is_found;
}

}  // namespace opweld
