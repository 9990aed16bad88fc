// Each run reads and sets these, so a name that is known must cost no allocation.
#include <bit>

#include "opweld/dim.hpp"

namespace opweld {

Bindings::Bindings(std::initializer_list<std::pair<std::string, std::int64_t>> values) {
  for (const auto& [name, value] : values) set(name, value);
}

std::size_t Bindings::slot_of(std::string_view name) const {
  const std::size_t mask = slots_.size() - 1;
  // Names have a few letters, for which this takes a fraction of the time of std::hash.
  std::uint64_t hash = 0;
  for (const unsigned char letter : name) hash = (hash + letter) * 0x9e3779b97f4a7c15;
  std::size_t slot = (hash >> 32U) & mask;
  while (slots_[slot] >= 0 && values_[slots_[slot]].first != name) slot = (slot + 1) & mask;
  return slot;
}

void Bindings::set(std::string_view name, std::int64_t value) {
  if (const int known = slots_.empty() ? -1 : slots_[slot_of(name)]; known >= 0) {
    values_[known].second = value;
    return;
  }
  int first_new = static_cast<int>(values_.size());
  values_.emplace_back(name, value);
  if (slots_.size() < 2 * values_.size()) {
    slots_.assign(std::bit_ceil(4 * values_.size()), -1);
    first_new = 0;
  }
  for (int i = first_new; i < std::ssize(values_); ++i) slots_[slot_of(values_[i].first)] = i;
}

std::optional<std::int64_t> Bindings::find(std::string_view name) const {
  const int known = slots_.empty() ? -1 : slots_[slot_of(name)];
  return known < 0 ? std::nullopt : std::optional(values_[known].second);
}

}  // namespace opweld
