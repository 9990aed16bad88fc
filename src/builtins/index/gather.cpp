#include "builtins/builtins.hpp"
#include "core/convert.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "embedded/gather.cu.hpp"
#include "operator/onnx_form.hpp"

namespace opweld {
namespace {

// The table as [outer, rows, inner].
struct Split {
  Shape outer;
  Dim rows;
  Shape inner;

  Split(const Shape& table, const Attribute& axis) {
    const auto at =
        table.begin() + static_cast<std::ptrdiff_t>(axis_index(axis.as<int>(), table.size()));
    outer.assign(table.begin(), at);
    rows = *at;
    inner.assign(at + 1, table.end());
  }
};

std::string out_of_range(std::string_view index, const Dim& rows) {
  return formatted("the index {} is outside the table, which has {} rows", index, rows);
}

void gather_shapes(Signature& s) {
  const Split table(s.input("table").shape(), s.attr("axis"));
  Shape shape = table.outer;
  for (const Shape& part : {s.input("indices").shape(), table.inner}) {
    shape.insert(shape.end(), part.begin(), part.end());
  }
  s.output("y", s.input("table").dtype(), shape, s.input("table").scale());
}

void gather_on_cpu(const Call& call) {
  const View& table = call.input("table");
  const View& indices = call.input("indices");
  const View& y = call.output("y");
  const std::size_t axis = axis_index(call.attr<int>("axis"), table.shape.size());
  const std::int64_t rows = table.shape[axis];
  const std::int64_t width = table.strides[axis];
  const std::int64_t count = indices.size();
  const auto index_at = [&](std::int64_t i) -> std::int64_t {
    return indices.dtype == i32 ? indices.as<std::int32_t>()[i] : indices.as<std::int64_t>()[i];
  };
  for (std::int64_t i = 0; i < count; ++i) {
    if (index_at(i) < 0 || index_at(i) >= rows) {
      throw Error(out_of_range(std::to_string(index_at(i)), rows));
    }
  }
  call.parallel_for(y.size() / width, 1 + 16384 / width, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      std::memcpy(element_at(y, row * width),
                  element_at(table, (row / count * rows + index_at(row % count)) * width),
                  width * size_of(y.dtype));
    }
  });
}

void gather_on_cuda(Tactic& t, std::int64_t word_bytes) {
  const TensorDesc table = t.input("table");
  const TensorDesc indices = t.input("indices");
  const TensorDesc y = t.output("y");
  const Split split(table.shape(), t.attr("axis"));
  const Dim row_bytes = volume(split.inner) * size_of(y.dtype());
  const Dim words = y.size() * size_of(y.dtype()) / word_bytes;
  t.guard(row_bytes % word_bytes == 0 && table.aligned(word_bytes) && y.aligned(word_bytes));
  t.kernel("gather", indices.dtype(), word_bytes)
      .source(embedded::gather_cu)
      .grid(cdiv(words, 256))
      .block(256)
      .overlap_previous()
      .args(table, indices, y, words, indices.size(), split.rows, row_bytes / word_bytes,
            t.fault(out_of_range("{}", split.rows)));
}

std::string gather_in_onnx(OnnxForm& f) {
  return f.node("Gather", {f.tensor("table"), f.tensor("indices")}, {{"axis", f.attr("axis")}});
}

}  // namespace

void declare_gather(PackBuilder& pack) {
  with_onnx(gather_in_onnx, pack.op("gather"))
      .doc("The slices of table along an axis that indices name, as for an embedding.")
      .input("table")
      .input("indices", {i32, i64})
      .attr<int>("axis", 0)
      .output("y")
      .shapes(gather_shapes)
      .cpu(gather_on_cpu)
      .cuda("vectors", [](Tactic& t) { gather_on_cuda(t, 16); })
      .cuda("elements",
            [](Tactic& t) {
              t.last_resort();
              gather_on_cuda(t, size_of(t.input("table").dtype()));
            })
      .example({{"table", {11, 16}}, {"indices", {some("batch", 3), some("seq", 9)}, 0, 10}})
      .example({{"table", {2, 11, some("width", 9)}}, {"indices", {5}, 0, 10}}, {{"axis", 1}});
}

}  // namespace opweld
