#include "operator/opcode.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace opweld {
namespace {

constexpr OpcodeFacts opcodes[] = {
#define OPWELD_ROW(name, arity, types, onnx, cost) {#name, arity, onnx, cost},
    OPWELD_PRIMITIVES(OPWELD_ROW) OPWELD_SPECIAL_OPCODES(OPWELD_ROW)
#undef OPWELD_ROW
};

}  // namespace

const OpcodeFacts& facts_of(Opcode opcode) { return opcodes[static_cast<int>(opcode)]; }

bool is_primitive(Opcode opcode) { return opcode < Opcode::input; }

bool is_reduction(Opcode opcode) { return opcode >= Opcode::reduce_sum; }

Opcode combiner_of(Opcode reduction) {
  if (reduction == Opcode::reduce_sum) return Opcode::add;
  if (reduction == Opcode::reduce_product) return Opcode::multiply;
  return reduction == Opcode::reduce_max ? Opcode::maximum : Opcode::minimum;
}

std::string_view stored_name(Opcode opcode) { return facts_of(opcode).name; }

void read_stored_name(std::string_view name, Opcode& opcode) {
  const OpcodeFacts* found = std::ranges::find(opcodes, name, &OpcodeFacts::name);
  if (found == std::end(opcodes)) fail("a formula has no instruction {}", name);
  opcode = static_cast<Opcode>(found - opcodes);
}

}  // namespace opweld
