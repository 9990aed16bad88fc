#include "core/wire.hpp"

#include "support/support.hpp"

namespace opweld::test {
namespace {

using namespace std::string_literals;
using Texts = wire::List<std::string>;

TEST(Wire, KeepsAnEmptyMessageInAList) {
  const std::string bytes = wire::encode(wire::List<Texts>{{{}, {{"a"}}, {}}});
  EXPECT_EQ(bytes, "\x0a\x00\x0a\x03\x0a\x01\x61\x0a\x00"s);
  EXPECT_EQ(wire::decode<wire::List<Texts>>(bytes).items.size(), 3);
}

TEST(Wire, NestsAMessageOfAnyLengthAsItsBytes) {
  for (const std::size_t length : {125, 126, 16'380, 16'381, 3'000'000}) {
    const Texts inner{{std::string(length, 'x')}};
    const std::string bytes = wire::encode(inner);
    EXPECT_TRUE(wire::encode(wire::List<Texts>{{inner, inner}}) ==
                wire::encode(Texts{{bytes, bytes}}))
        << length;
  }
}

TEST(Wire, TellsDimsOfOneNameApartByTheirRanges) {
  const Shape dims{Dim::symbol("n", 1, 8) * 3, Dim::symbol("n", 1, 9) * 3,
                   Dim::symbol("n", 1, 8) * 3};
  EXPECT_TRUE(
      identical(wire::decode<wire::List<Dim>>(wire::encode(wire::List<Dim>{dims})).items, dims));
}

}  // namespace
}  // namespace opweld::test
