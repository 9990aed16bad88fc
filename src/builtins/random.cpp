// Random numbers. `random_key()` gives a new i64 at each run: from `seed`, the same ones in every
// execution. `random(key, shape)` hashes it with each element's position, alike on every device.
#include <numbers>
#include <random>

#include "builtins/builtins.hpp"
#include "codegen/indices.hpp"
#include "core/layout.hpp"
#include "device/gpu.hpp"
#include "operator/builders.hpp"
#include "operator/onnx_form.hpp"
#include "opweld/formula.hpp"

namespace opweld {
namespace {

class KeyDrawer final : public Callback {
 public:
  KeyDrawer(std::uint64_t seed, bool is_on_gpu) : generator_(seed), is_on_gpu_(is_on_gpu) {}

  void run(const Call& call) override {
    if (is_on_gpu_ && !gpu_) gpu_ = Gpu::open(Gpu::current_index());
    // The driver has read pageable memory by the time that a copy returns.
    const std::uint64_t key = generator_();
    copy_bytes(gpu_.get(), call.output("key").data, &key, sizeof key, call.stream());
  }

 private:
  std::mt19937_64 generator_;
  bool is_on_gpu_;
  std::shared_ptr<const Gpu> gpu_;
};

void draw_key(Tactic& t) {
  t.stateful_callback([seed = t.attr<std::vector<double>>("seed"),
                       is_on_gpu = t.architecture() > 0] {
    return std::make_unique<KeyDrawer>(
        seed.empty() ? std::random_device()() : std::bit_cast<std::uint64_t>(seed[0]), is_on_gpu);
  });
}

// The steps of SplitMix64.
Scalar random_bits(const Scalar& key, const Dim& position) {
  const auto number = [](std::uint64_t bits) {
    return cast(std::bit_cast<std::int64_t>(bits), u64);
  };
  Scalar bits = cast(key, u64) + cast(value_of(position), u64) * number(0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 30)) * number(0xbf58476d1ce4e5b9);
  bits = (bits ^ (bits >> 27)) * number(0x94d049bb133111eb);
  return bits ^ (bits >> 31);
}

void random_formula(Indices& f) {
  const Shape& shape = f.output_shape("y");
  const Shape at = f.over(shape);
  const Scalar bits = random_bits(f.load("key", {}), offset_at(at, dense_strides(shape)));
  const auto fraction = [&](int shift) {
    return cast(cast((bits >> shift) & 0xffffff, i32), f32) * 0x1p-24;
  };
  // Box and Muller's transform.
  f.store("y", at,
          f.attr<bool>("normal")
              ? sqrt(-2 * log(1 - fraction(0))) * cos(2 * std::numbers::pi * fraction(32))
              : fraction(0));
}

std::string random_in_onnx(OnnxForm& f) {
  const auto seed = f.attr<std::vector<double>>("seed");
  return f.node(f.attr<bool>("normal") ? "RandomNormalLike" : "RandomUniformLike",
                {f.node("Expand", {f.scalar(0, f32), f.numbers(f.output().shape)})},
                seed.empty() ? Attributes() : Attributes{{"seed", seed[0]}});
}

}  // namespace

void declare_random(PackBuilder& pack) {
  with_onnx([](OnnxForm& f) { return f.scalar(0, i64); }, pack.op("random_key"))
      .trait(internal_trait)
      .trait(Trait::random)
      .attr<std::vector<double>>("seed")
      .output("key")
      .shapes([](Signature& s) { s.output("key", i64, {}); })
      .cpu("draw", draw_key)
      .cuda("draw", draw_key);
  with_onnx(random_in_onnx, pack.op("random"))
      .trait(internal_trait)
      .input("key", {i64})
      .shape_input("shape")
      .attr<std::vector<double>>("seed")
      .attr<bool>("normal")
      .output("y")
      .shapes([](Signature& s) { s.output("y", f32, s.input("shape").values()); })
      .formula(random_formula);
}

}  // namespace opweld
