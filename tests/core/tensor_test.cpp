#include "core/layout.hpp"
#include "core/memory.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

TEST(SmallFloats, HaveTheirStandardBits) {
  EXPECT_EQ(Half(42).bits, 0x5140);
  EXPECT_EQ(BFloat16(42).bits, 0x4228);
  EXPECT_EQ(Half(65520).bits, 0x7c00);
  EXPECT_EQ(Half(0x1p-24F).bits, 1);
  EXPECT_EQ(Half(2049).bits, Half(2048).bits);
  EXPECT_EQ(Float8E4M3(1000).bits, 0x7e);
  EXPECT_EQ(static_cast<float>(Float8E5M2(-1e9F)), -57344);
}

TEST(Tensors, ConvertRunsOfHalvesAsTheyDoSingleOnes) {
  std::vector<float> wide{65520, 0x1p-25F, -HUGE_VALF};
  for (Half half; half.bits < 0x7c00; ++half.bits)
    wide.insert(wide.end(), {half, half * -0x1.002p0F, half * 0x1.0021p0F});
  std::vector<float> expected(wide.size());
  std::ranges::transform(wide, expected.begin(), [](float each) -> float { return Half(each); });
  EXPECT_EQ(floats({std::ssize(wide)}, wide).converted(f16).to_vector<float>(), expected);
}

TEST(Tensors, ReadZeroAndNegativeStrides) {
  const Tensor base = counting({6});
  EXPECT_THAT(values_of(Tensor(base.buffer(), f32, {2, 3}, {0, -2}, 5)),
              ElementsAre(5, 3, 1, 5, 3, 1));
}

TEST(Tensors, CannotReachOutsideTheirBuffer) {
  const Buffer buffer = counting({6}).buffer();
  EXPECT_REFUSED(Tensor(buffer, f32, {7}), "reaches bytes 0..28, outside its buffer of 24 bytes");
  EXPECT_REFUSED(Tensor(buffer, f32, {3}, {-1}, 1), "reaches bytes -4..8");
  EXPECT_REFUSED(Tensor(buffer, f32, {3}, {Dim::unbounded}), "overflows 64 bits");
  EXPECT_REFUSED(Tensor::empty(f32, {-1}), "negative extent");
  EXPECT_REFUSED(Tensor::empty(f32, {1, 1, 1, 1, 1, 1, 1, 1, 1}), "at most 8 axes");
}

TEST(Tensors, GiveViewsOfTheirMemory) {
  const Tensor x = counting({2, 3});
  EXPECT_THAT(values_of(x.flip(-1).permute({1, 0})), ElementsAre(2, 5, 1, 4, 0, 3));
  EXPECT_THAT(values_of(x.slice(1, 2, -1, -2).slice(0, 1, 2).broadcast_to({2, 2})),
              ElementsAre(5, 3, 5, 3));
  EXPECT_THAT(values_of((x.pointer() + 1).reinterpret(u16).view({2}, {1})), ElementsAre(0, 0x3f80));
  EXPECT_EQ(to_string(x.reinterpret(u8)), "u8[2,12]");
  EXPECT_REFUSED(x.reinterpret(f64), "is not made of whole rows of f64");
  EXPECT_REFUSED((x.pointer() + 1).reinterpret(f64), "is not aligned for f64");
  EXPECT_REFUSED(x.pointer() + 7, "element 7 of f32 is outside a buffer of 24 bytes");
  EXPECT_REFUSED(x.flip(1).reshape({6}), "cannot be viewed as [6]");
  EXPECT_REFUSED(x.slice(1, 0, 4), "0:4:1 is not a slice of axis 1");
}

TEST(Tensors, KnowWhetherTheyOverlapThemselves) {
  EXPECT_TRUE(overlaps_itself({nullptr, f32, {2, 3}, {0, 1}}));
  EXPECT_TRUE(overlaps_itself({nullptr, f32, {3, 3}, {4, 2}}));
  EXPECT_FALSE(overlaps_itself({nullptr, f32, {2, 3}, {3, 2}}));
  EXPECT_FALSE(overlaps_itself({nullptr, f32, {2, 3}, {-1, 2}}));
}

TEST(Layouts, PlaceElementsAsTensorRtDoes) {
  const Shape shape{1, 3, 2, 2};
  const auto place = [&](Layout layout) {
    const View view{
        nullptr, f16, {1, 3, 2, 2}, evaluate(layout_strides(shape, layout), {}), layout};
    return std::pair(view.offset({0, 2, 1, 1}), stored_volume(shape, layout).value());
  };
  using Place = std::pair<std::int64_t, std::int64_t>;
  EXPECT_EQ(place(Layout::linear), Place(11, 12));
  EXPECT_EQ(place(Layout::hwc), Place(11, 12));
  EXPECT_EQ(place(Layout::chw2), Place(14, 16));
  EXPECT_EQ(place(Layout::chw4), Place(14, 16));
  EXPECT_EQ(place(Layout::chw32), Place(98, 128));
  EXPECT_EQ(place(Layout::hwc8), Place(26, 32));
}

TEST(Layouts, AReshapeKeepsStridesWhereItCan) {
  const Dim n = Dim::symbol("n", 1, 9);
  EXPECT_EQ(to_string(reshaped_strides({n, 6}, {18, 1}, {n, 2, 3}).value_or(Shape())), "[18,3,1]");
  EXPECT_FALSE(reshaped_strides({n, 6}, {18, 1}, {6 * n}));
}

}  // namespace
}  // namespace opweld::test
