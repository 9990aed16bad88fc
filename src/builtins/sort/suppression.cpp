// `suppress(boxes, scores, order, limit, overlap, threshold)` is ONNX's NonMaxSuppression as a
// mask. `boxes` is [batch, count, 4] with two opposite corners each. `scores` and the result are
// [batch, classes, count], and `order` has the indices that sort the scores from the highest.
#include "builtins/arrangement.hpp"
#include "builtins/builtins.hpp"
#include "embedded/suppression.cu.hpp"
#include "operator/onnx_form.hpp"

namespace opweld {
namespace {

bool boxes_overlap(const float* a, const float* b, float limit) {
  float common = 1;
  for (const int i : {0, 1}) {
    const auto [a_low, a_high] = std::minmax(a[i], a[i + 2]);
    const auto [b_low, b_high] = std::minmax(b[i], b[i + 2]);
    common *= std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0F);
  }
  const auto area = [](const float* box) {
    return std::abs((box[2] - box[0]) * (box[3] - box[1]));
  };
  return common > 0 && common / (area(a) + area(b) - common) > limit;
}

void suppress_on_cpu(const Call& call) {
  const View& scores = call.input("scores");
  const std::int64_t count = scores.dim(2);
  const std::int64_t limit = *call.input("limit").as<std::int64_t>();
  const float overlap = *call.input("overlap").as<float>();
  const float threshold = *call.input("threshold").as<float>();
  for_each_row(call, scores.shape, [&](const Extents& at) {
    thread_local std::vector<const float*> chosen;
    chosen.clear();
    const std::int64_t line = scores.offset(at);
    bool* is_kept = call.output("kept").as<bool>() + line;
    std::fill_n(is_kept, count, false);
    for (const std::int64_t index :
         std::span(call.input("order").as<std::int64_t>() + line, count)) {
      if (std::ssize(chosen) >= limit || index < 0 || index >= count ||
          scores.as<float>()[line + index] <= threshold)
        break;
      const float* box = call.input("boxes").as<float>() + 4 * (at[0] * count + index);
      is_kept[index] = std::ranges::none_of(
          chosen, [&](const float* other) { return boxes_overlap(box, other, overlap); });
      if (is_kept[index]) chosen.push_back(box);
    }
  });
}

void suppress_on_cuda(Tactic& t) {
  const TensorDesc scores = t.input("scores");
  t.memset(t.output("kept"), scores.size());
  t.kernel("suppress")
      .source(embedded::suppression_cu)
      .grid(scores.dim(0) * scores.dim(1))
      .block(256)
      .args(t.input("boxes"), scores, t.input("order"), t.input("limit"), t.input("overlap"),
            t.input("threshold"), t.output("kept"), t.workspace(scores.size() * 16), scores.dim(1),
            scores.dim(2));
}

std::string suppress_in_onnx(OnnxForm& f) {
  const std::string chosen =
      f.node("NonMaxSuppression", {f.tensor("boxes"), f.tensor("scores"), f.tensor("limit"),
                                   f.tensor("overlap"), f.tensor("threshold")});
  const std::string ones =
      f.node("Expand", {f.scalar(1, i32), f.node("Shape", {chosen}, {{"end", 1}})});
  const std::string zeros = f.node("Expand", {f.scalar(0, i32), f.numbers(f.output().shape)});
  return f.cast(f.node("ScatterND", {zeros, chosen, ones}), boolean);
}

}  // namespace

void declare_suppression(PackBuilder& pack) {
  with_onnx(suppress_in_onnx, with_stated_types(pack.op("suppress")))
      .trait(internal_trait)
      .input("boxes", {f32})
      .input("scores", {f32})
      .input("order", {i64})
      .input("limit", {i64})
      .input("overlap", {f32})
      .input("threshold", {f32})
      .output("kept")
      .shapes([](Signature& s) {
        const TensorDesc scores = s.input("scores");
        s.require(scores.rank() == 3 &&
                      s.input("boxes").shape() == Shape{scores.dim(0), scores.dim(-1), 4},
                  "boxes must be [batch, count, 4], and scores [batch, classes, count]");
        s.output("kept", boolean, scores.shape());
      })
      .cpu(suppress_on_cpu)
      .cuda("block_per_class", suppress_on_cuda);
}

}  // namespace opweld
