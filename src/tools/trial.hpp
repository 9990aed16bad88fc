// Running one tactic on given inputs, in memory that shows what it did wrong.
#pragma once

#include "schedule/scheduler.hpp"

namespace opweld {

class Trial {
 public:
  enum class Mode {
    plain,
    /// The stream is busy, and the outputs are poisoned only when it gets there. So work that is
    /// put on another stream comes too early, and is lost.
    delayed,
    /// Recorded in a CUDA graph, and replayed.
    captured,
  };

  struct Setup {
    Bindings bindings;
    std::vector<Tensor> inputs;  ///< Dense, on the host.
    bool misaligned = false;     ///< Inputs and outputs start one element past a 256-byte boundary.
    unsigned char poison = 0xff;
    Mode mode = Mode::plain;
    int zeroed = -1;  ///< A region that has zeros in place of the poison.

    unsigned char poison_of(std::size_t region) const {
      return std::cmp_equal(region, zeroed) ? 0 : poison;
    }
  };

  Trial(const DefinitionPointer& definition, const Request& request, const std::string& tactic,
        Device device, const Bindings& typical, const Store& store);

  /// Whether the operator's constraints and the tactic's guard hold.
  bool applies(const Setup& setup) const;
  bool is_capturable() const;

  /// The outputs, on the host. Throws if it wrote outside its memory or changed an input.
  std::vector<Tensor> run(const Setup& setup);
  /// Throws if the outputs depend on memory around an input, or on what scratch memory held.
  void check_reads(Setup setup);
  /// Microseconds for one run.
  double time(const Setup& setup);

 private:
  struct Memory;

  Bindings with_addresses(const Setup& setup) const;
  Memory allocate_memory(const Setup& setup) const;
  void poison(const Memory& memory, const Setup& setup) const;
  void check_bounds(const Memory& memory, const Setup& setup) const;
  std::string region_name(std::size_t region) const;

  Device device_;
  std::vector<Operand>
      ports_;  ///< The inputs and outputs. Each lies in the region of its position.
  std::size_t inputs_;
  Schedule schedule_;
  Code code_;
  Handle stream_;
};

}  // namespace opweld
