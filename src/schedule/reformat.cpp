#include "schedule/reformat.hpp"

#include "core/convert.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"
#include "core/version.hpp"
#include "embedded/reformat.cu.hpp"
#include "operator/builders.hpp"

namespace opweld {
namespace {

DType unsigned_of_size(std::int64_t bytes) {
  if (bytes == 1) return u8;
  if (bytes == 2) return u16;
  return bytes == 4 ? u32 : u64;
}

// This operator alone reads and writes every layout, so it sets its operands itself.
void arrange_both(Tactic& t) {
  TacticState& state = state_of(t);
  state.result.operands[0] = state.request.inputs[0];
  Operand& y = state.result.operands.back();
  y.layout = parse_layout(t.attr<std::string>("layout"));
  // In a direct call the two are equal in value, but their symbols may differ.
  const std::vector<Operand>& given = state.request.destinations;
  y.strides = !given.empty() && given[0].present ? given[0].strides : t.input("strides").values();
}

void reformat_on_cuda(Tactic& t) {
  arrange_both(t);
  const TensorDesc x = t.input("x");
  const TensorDesc y = t.output("y");
  const LayoutFacts& from = facts_of(x.layout());
  const LayoutFacts& to = facts_of(y.layout());
  const int channel_axis = x.rank() - static_cast<int>(to.min_rank);
  const Dim channels = to.min_rank > 0 ? x.dim(channel_axis) : 0;
  Shape padded = x.shape();
  if (to.min_rank > 0) padded[channel_axis] = cdiv(channels, to.lanes) * to.lanes;
  t.kernel("reformat", unsigned_of_size(size_of(x.dtype())))
      .source(embedded::reformat_cu)
      .grid(cdiv(volume(padded), 256))
      .block(256)
      .args(x, y, volume(padded), x.rank(), padded, x.strides(), y.strides(), channel_axis,
            channels, x.rank() - static_cast<int>(from.min_rank), from.blocked ? from.lanes : 1,
            to.blocked ? to.lanes : 1);
}

void declare(PackBuilder& pack) {
  pack.op("reformat")
      .trait(internal_trait)
      .input("x")
      .shape_input("strides")
      .attr<std::string>("layout", "LINEAR")
      .output_like("y", "x")
      .cpu("elements",
           [](Tactic& t) {
             arrange_both(t);
             t.callback(
                 [](const Call& call) { reformat_on_host(call.output("y"), call.input("x")); });
           })
      .cuda("elements", reformat_on_cuda);

  pack.op("write_shape")
      .trait(internal_trait)
      .shape_input("shape")
      .output("y")
      .shapes([](Signature& s) { s.output("y", i64, s.input("shape").shape()); })
      .cpu([](const Call& call) { copy_elements(call.output("y"), call.input("shape")); })
      .cuda("one_thread", [](Tactic& t) {
        const Shape& values = t.input("shape").values();
        t.kernel("write_shape")
            .source(embedded::reformat_cu)
            .grid(1)
            .block(1)
            .args(values, values.size(), t.output("y"));
      });
}

const std::vector<DefinitionPointer>& copy_definitions() {
  static const auto declared = declare_operators("opweld", declare, std::string(source_digest()));
  return declared;
}

}  // namespace

const DefinitionPointer& reformat_operator() { return copy_definitions()[0]; }

const DefinitionPointer& write_shape_operator() { return copy_definitions()[1]; }

void reformat_on_host(const View& to, const View& from) {
  if (facts_of(to.layout).lanes > 1 && to.size() > 0) {
    std::memset(to.data, 0,
                stored_volume(to_shape(to.shape), to.layout).value() * size_of(to.dtype));
  }
  copy_elements(to, from);
}

}  // namespace opweld
