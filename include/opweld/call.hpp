// Bodies that are code: CPU loops and vendor libraries.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "opweld/attribute.hpp"
#include "opweld/tensor.hpp"

namespace opweld {

struct CallState;

/// One run of an operator. It and its views are valid until the callback returns.
class Call {
 public:
  /// How many tensors were given for an input: 0 or 1 if optional, any number if variadic.
  std::size_t count(std::string_view input) const;
  /// An input. It is dense unless the tactic asked for other strides. A shape input is on the host.
  const View& input(std::string_view name, std::size_t index = 0) const;
  /// An output. A data-dependent extent is at its upper bound.
  const View& output(std::string_view name) const;
  /// Every input and then every output, in order. An omitted input has no data.
  std::span<const View> tensors() const;

  /// An attribute, as it is or converted to `T`.
  const Attribute& attr(std::string_view name) const;
  template <class T>
  T attr(std::string_view name) const {
    return attr(name).as<T>();
  }

  /// The scratch memory that the tactic asked for, aligned to 256 bytes.
  void* workspace() const;
  /// The stream for all GPU work.
  Stream stream() const;

  /// Calls `body(begin, end)` on pieces of `0..count` on the host's threads. Pieces have at least
  /// `grain` items where they can. An exception reaches the caller.
  template <class Body>
  void parallel_for(std::int64_t count, std::int64_t grain, const Body& body) const {
    run_pieces(count, grain, &body, [](const void* erased, std::int64_t begin, std::int64_t end) {
      (*static_cast<const Body*>(erased))(begin, end);
    });
  }

 private:
  friend struct Internals;
  explicit Call(const CallState& state) : state_(state) {}

  void run_pieces(std::int64_t count, std::int64_t grain, const void* body,
                  void (*invoke)(const void*, std::int64_t, std::int64_t)) const;

  const CallState& state_;
};

/// A body with state. Each execution has its own, and uses it from one thread at a time.
class Callback {
 public:
  virtual ~Callback() = default;

  /// Lists ways to run these shapes on the live device, such as a library's algorithms. Each is
  /// timed, and the bytes of the fastest are saved with the engine. The views have no data yet.
  virtual std::vector<std::string> candidates(const Call&) { return {}; }
  /// Called before the first run and when shapes change, with the fastest candidate or nothing.
  virtual void prepare(const Call&, std::string_view /*choice*/) {}
  /// Computes the outputs.
  virtual void run(const Call& call) = 0;
};

}  // namespace opweld
