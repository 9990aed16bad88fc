// How opweld's own code gets behind its public classes.
//
// A public class keeps its implementation in a private member `state_`, whose type the public
// header only declares, and makes `Internals` a friend.
#pragma once

#include <utility>

namespace opweld {

struct Internals {
  template <class Public>
  static auto& state(const Public& object) {
    if constexpr (requires { *object.state_; }) {
      return *object.state_;
    } else {
      return object.state_;
    }
  }

  template <class Public>
  static auto take(Public object) {
    if (object.state_.use_count() > 1) return *object.state_;
    return std::move(*object.state_);
  }

  template <class Public, class... Parts>
  static Public make(Parts&&... parts) {
    return Public(std::forward<Parts>(parts)...);
  }
};

/// The implementation of a public object, such as the LoadedEngine of an Engine.
auto& state_of(const auto& object) { return Internals::state(object); }

/// The same as a value. It is copied only if another object shares it.
auto take_state(auto object) { return Internals::take(std::move(object)); }

/// Calls a private constructor of a public class.
template <class Public, class... Parts>
Public from_state(Parts&&... parts) {
  return Internals::make<Public>(std::forward<Parts>(parts)...);
}

}  // namespace opweld
