// Released packs depend on every number here.
#include <cstddef>

#include "core/digest.hpp"
#include "operator/definition.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

TEST(PackAbi, HasPinnedSizesAndOffsets) {
  EXPECT_EQ(OPWELD_ABI_VERSION, 1);
  EXPECT_THAT((std::array{sizeof(opweld_bytes), sizeof(opweld_reply), sizeof(opweld_view),
                          sizeof(opweld_frame), sizeof(opweld_pack_api)}),
              ElementsAre(16, 16, 152, 48, 88));
  using V = opweld_view;
  EXPECT_THAT((std::array{offsetof(V, dtype), offsetof(V, layout), offsetof(V, rank),
                          offsetof(V, scale), offsetof(V, shape), offsetof(V, strides)}),
              ElementsAre(8, 12, 16, 20, 24, 88));
  using F = opweld_frame;
  EXPECT_THAT((std::array{offsetof(F, tensor_count), offsetof(F, workspace), offsetof(F, stream),
                          offsetof(F, parallel_for), offsetof(F, numbers)}),
              ElementsAre(8, 16, 24, 32, 40));
  using A = opweld_pack_api;
  EXPECT_THAT((std::array{offsetof(A, size), offsetof(A, bundle), offsetof(A, describe),
                          offsetof(A, signature), offsetof(A, tactics), offsetof(A, open),
                          offsetof(A, candidates), offsetof(A, prepare), offsetof(A, run),
                          offsetof(A, close)}),
              ElementsAre(4, 8, 24, 32, 40, 48, 56, 64, 72, 80));
}

TEST(PackAbi, HasPinnedNumbersForTypesAndLayouts) {
  std::string names;
  for (int i = 0; i <= static_cast<int>(f8e5m2); ++i) {
    names += to_string(static_cast<DType>(i)) + " ";
  }
  for (int i = 0; i <= static_cast<int>(Layout::cdhw32); ++i) {
    names += to_string(static_cast<Layout>(i)) + " ";
  }
  EXPECT_EQ(names,
            "bool i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 f8e4m3 f8e5m2 "
            "LINEAR HWC DHWC HWC8 DHWC8 HWC16 CHW2 CHW4 CHW16 CHW32 CDHW32 ");
}

/// The bytes of a message before its last member, which must be a false with this number.
std::string before_flag(const std::string& message, std::uint32_t tag) {
  wire::Encoder encoder;
  encoder.put(tag, false);
  const std::string flag = encoder.finish();
  EXPECT_TRUE(message.ends_with(flag));
  return message.substr(0, message.size() - flag.size());
}

// Each member gets a value of its own, so a member that moves changes the bytes.
TEST(PackAbi, HasPinnedMessages) {
  const Dim n = Dim::symbol("n", 2, 90, 2);
  const Operand x{"x", true, f16, {n}, {3}, Layout::hwc, 0.5, 16, false, true, {7}};
  const Size size{n, cdiv(n, 4), select(n < 5, n % 3, min(n, 7)), 1};
  const NamedAttribute attribute{"k", {1, 2}, true};
  const Schema schema{{"a::b", 2},
                      "doc",
                      {{"x", InputSchema::Kind::variadic, {i8}, {Layout::chw4}}},
                      {attribute},
                      {{"y", "x", true}},
                      {{{{{"x", {n}, -1, 3}}}, {attribute}}},
                      true,
                      {{"t", Device::Kind::cuda}}};
  const Request request{
      {x},    {attribute}, "scope", {size}, {Device::Kind::cuda, 90, 132, 1000, {{"name", "gpu"}}},
      {x, x}, true};
  const ResolvedSignature signature{
      {x}, {{n > 4, "message", {x}}}, {size}, Formula{{{Opcode::add, i32, {0, 1}, 5, 0.25}}, {2}}};
  const Launch launch{"entry", "source",
                      {n},     {32},
                      64,      2,
                      true,    {{ArgumentData::Kind::size, {9}, 1.5, 3, "text"}},
                      "image", {"entry", "symbol", {{4, Parameter::Kind::number, u8}}, 20, 30, 40}};
  const ResolvedTactic tactic{"tactic", {x},     n == 8, true,     100, ResolvedTactic::Body::view,
                              {launch}, "fault", false,  "choice", 6,   {n, 5}};
  EXPECT_EQ(digest_of(wire::encode(PackSchema{"a", {schema}})), "fed67a5a95f734558f6e4c256623a27b");
  EXPECT_EQ(digest_of(before_flag(wire::encode(request), 11)), "e39021919c46b9a7c7cc4c985560f693");
  EXPECT_EQ(digest_of(wire::encode(signature)), "f7fba580c52d8c61c8bb6c8e54369d1e");
  EXPECT_EQ(digest_of(before_flag(wire::encode(tactic), 14)), "0fe5e31a4187ba3939100df570734d8d");
}

TEST(Packs, TwoLiveInOneProcess) {
  const Tensor x = floats({2}, {1, 2});
  EXPECT_THAT(values_of(broken_pack().op("sound")({demo_pack().op("add_scalar")({x})[0]})[0]),
              ElementsAre(2, 3));
}

TEST(Packs, WhatIsNoPackIsRefused) {
  const Path file = scratch_folder() / "a.so";
  EXPECT_REFUSED(load_pack(file), "a.so: No such file");
  write_file(file, "text");
  EXPECT_REFUSED(load_pack(file), "not an ELF file");
  write_file(file, read_file(demo_pack_path()).substr(0, 9000));
  EXPECT_REFUSED(load_pack(file), "corrupt or cut short");
}

TEST(Packs, AnOperatorOutlivesItsPackAndItsNames) {
  auto name = std::make_unique<std::string>("a_name_too_long_for_a_short_string");
  std::optional<Pack> pack(std::in_place, *name, [&](PackBuilder& builder) {
    builder.op(*name)
        .input("x")
        .attr<float>("scale", 2)
        .output_like("y", "x")
        .cpu([](const Call& call) {
          for (const int i : {0, 1}) {
            call.output("y").set(i, call.input("x").get(i) * call.attr<float>("scale"));
          }
        });
  });
  const Operator clone = pack->op(*name);
  pack.reset();
  name.reset();
  EXPECT_THAT(values_of(clone({floats({2}, {1, 2})})[0]), ElementsAre(2, 4));
  EXPECT_EQ(clone.name(), "a_name_too_long_for_a_short_string::a_name_too_long_for_a_short_string");
}

}  // namespace
}  // namespace opweld::test
