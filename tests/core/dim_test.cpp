#include <random>
#include <unordered_set>

#include "core/dim/dim_node.hpp"
#include "core/dim/tautology.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

class Dims : public testing::Test {
 protected:
  const Dim batch = Dim::symbol("batch", 1, 64);
  const Dim seq = Dim::symbol("seq", 1, 512);
};

TEST_F(Dims, PrintAsTheyWouldBeWritten) {
  EXPECT_EQ(to_string(cdiv(seq * batch, 256)), "cdiv(batch*seq, 256)");
  EXPECT_EQ(to_string(3 - 2 * seq + batch), "batch - 2*seq + 3");
  EXPECT_EQ(to_string((seq + 1) / 4 * 4), "4*((seq + 1) // 4)");
  EXPECT_EQ(to_string(select(seq > 128, seq % 8, min(batch, 4))),
            "select(seq < 129, min(batch, 4), seq % 8)");
  EXPECT_EQ(to_string(seq >= batch && seq != 7), "seq != 7 and batch < seq + 1");
}

TEST_F(Dims, EqualExpressionsHaveOneForm) {
  const std::vector<std::pair<Dim, Dim>> pairs{{(batch + 1) * (batch - 1), batch * batch - 1},
                                               {batch * seq * 384 / (seq * 32), 12 * batch},
                                               {(4 * seq + 2) / 2, 2 * seq + 1},
                                               {seq / 2 / 4, seq / 8},
                                               {cdiv(seq, 4), (seq + 3) / 4},
                                               {(8 * seq + 3) % 4, 3},
                                               {min(seq, 512), seq},
                                               {max(batch, seq), max(seq, batch)},
                                               {max(seq + 1, seq), seq + 1},
                                               {batch % 100, batch},
                                               {select(seq > 0, batch, 7), batch},
                                               {(seq < 9).indicator(), (!(seq >= 9)).indicator()}};
  for (const auto& [a, b] : pairs) {
    EXPECT_TRUE(identical(a, b)) << to_string(a) << " and " << to_string(b);
    EXPECT_EQ(std::unordered_set<Dim>({a, b}).size(), 1);
  }
}

TEST_F(Dims, KnowTheirIntervalAndDivisibility) {
  const Dim bytes = batch * Dim::symbol("width", 8, 64, 8) * 2;
  EXPECT_EQ(std::tuple(bytes.min(), bytes.max(), bytes.divisor()), std::tuple(16, 8192, 16));
  EXPECT_TRUE(static_cast<bool>(bytes % 16 == 0));
  EXPECT_FALSE(static_cast<bool>(seq > 512));
}

TEST_F(Dims, AnUndecidedComparisonIsNoBool) {
  EXPECT_REFUSED(static_cast<void>(static_cast<bool>(seq == 128)),
                 "whether seq == 128 is not known");
  EXPECT_REFUSED(seq.value(), "seq is not a constant");
}

TEST_F(Dims, OverflowAndDivisionByZeroAreErrors) {
  const Dim any = Dim::symbol("any");
  EXPECT_REFUSED(Dim(Dim::unbounded) + 1, "overflows 64 bits");
  EXPECT_REFUSED((any * any).evaluate({{"any", std::int64_t{1} << 32}}), "overflows 64 bits");
  EXPECT_REFUSED(static_cast<void>(Dim(~std::uint64_t{0})), "overflows");
  EXPECT_REFUSED(seq / 0, "division of seq by zero");
  EXPECT_REFUSED((any * seq / any).evaluate({{"any", 0}, {"seq", 2}}), "by zero");
  EXPECT_REFUSED(seq.evaluate({{"seq", 513}}), "seq is 513, outside its range 1..512");
}

TEST_F(Dims, EvaluationAllocatesNothing) {
  const Dim grid = select(seq % 8 == 0, cdiv(batch * seq, 256), max(batch, seq / 3));
  Bindings bindings{{"batch", 3}, {"seq", 128}};
  const std::int64_t before = allocation_count();
  bindings.set("batch", 5);
  const std::int64_t value = grid.evaluate(bindings);
  EXPECT_EQ(allocation_count(), before);
  EXPECT_EQ(value, 3);
}

TEST_F(Dims, DamagedBytesAreRefused) {
  const std::string bytes = cdiv(batch * seq, 256).serialize();
  EXPECT_REFUSED(Dim::deserialize(bytes.substr(0, bytes.size() - 1)), "damaged");
}

// An expression beside its value at several points, worked out with doubles and no simplification.
struct Sampled {
  Dim dim;
  std::vector<double> values;  ///< NaN where it divides by zero.
};

class Generator {
 public:
  static constexpr int points = 12;

  explicit Generator(unsigned seed) : random_(seed), bindings_(points) {
    for (const char* name : {"a", "b", "c"}) {
      const std::int64_t step = between(1, 4);
      const std::int64_t low = between(-6, 6);
      const std::int64_t high = low + between(0, 9);
      Sampled& symbol =
          symbols_.emplace_back(Sampled{Dim::symbol(name, low * step, high * step, step)});
      for (Bindings& point : bindings_) {
        const std::int64_t value = step * (between(0, 3) == 0   ? low
                                           : between(0, 2) == 0 ? high
                                                                : between(low, high));
        point.set(name, value);
        symbol.values.push_back(static_cast<double>(value));
      }
    }
  }

  const Bindings& point(int index) const { return bindings_[index]; }

  Sampled expression(int depth) {
    if (depth == 0 || between(0, 5) == 0) {
      const std::int64_t number = between(-8, 8);
      return between(0, 2) > 0 ? symbols_[between(0, 2)]
                               : Sampled{number, std::vector(points, static_cast<double>(number))};
    }
    Sampled a = expression(depth - 1);
    const Sampled b = expression(depth - 1);
    const std::int64_t kind = between(0, 13);
    if (kind >= 3 && kind <= 5 && identical(b.dim, 0)) return a;
    Sampled result{symbolic(kind, a.dim, b.dim)};
    for (int i = 0; i < points; ++i) {
      const bool fails =
          std::isnan(a.values[i] + b.values[i]) || (kind >= 3 && kind <= 5 && b.values[i] == 0);
      result.values.push_back(fails ? NAN : plain(kind, a.values[i], b.values[i]));
    }
    return result;
  }

 private:
  static Dim symbolic(std::int64_t kind, const Dim& a, const Dim& b) {
    switch (kind) {
      case 0: return a + b;
      case 1: return a - b;
      case 2: return a * b;
      case 3: return a / b;
      case 4: return cdiv(a, b);
      case 5: return a % b;
      case 6: return min(a, b);
      case 7: return max(a, b);
      case 8: return (a < b).indicator();
      case 9: return (a == b).indicator();
      case 10: return (a >= b && a != 2).indicator();
      case 11: return (a > b || b <= 0).indicator();
      case 12: return select(a < 1, a, b);
      default: return select(a != b, b, 5);
    }
  }

  static double plain(std::int64_t kind, double a, double b) {
    const auto truth = [](bool holds) { return holds ? 1.0 : 0.0; };
    const std::array results{a + b,
                             a - b,
                             a * b,
                             std::floor(a / b),
                             std::ceil(a / b),
                             a - std::floor(a / b) * b,
                             std::min(a, b),
                             std::max(a, b),
                             truth(a < b),
                             truth(a == b),
                             truth(a >= b && a != 2),
                             truth(a > b || b <= 0),
                             a < 1 ? a : b,
                             a != b ? b : 5};
    return results.at(kind);
  }

  std::int64_t between(std::int64_t low, std::int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  std::mt19937 random_;
  std::vector<Bindings> bindings_;
  std::vector<Sampled> symbols_;
};

TEST(DimProperties, SimplificationIntervalsAndStorageAgreeWithPlainArithmetic) {
  int compared = 0;
  for (unsigned seed = 0; seed < 3000; ++seed) {
    Generator generator(seed);
    const Sampled sample = generator.expression(3);
    const Dim& dim = sample.dim;
    SCOPED_TRACE(formatted("seed {}: {}", seed, dim));
    ASSERT_TRUE(identical(Dim::deserialize(dim.serialize()), dim));
    for (int i = 0; i < Generator::points; ++i) {
      if (std::isnan(sample.values[i])) continue;
      const auto expected = static_cast<std::int64_t>(sample.values[i]);
      ASSERT_EQ(dim.evaluate(generator.point(i)), expected);
      ASSERT_TRUE(dim.min() <= expected && expected <= dim.max()) << expected;
      ASSERT_EQ(dim.divisor() == 0 ? expected : expected % dim.divisor(), 0);
      ++compared;
    }
  }
  EXPECT_GT(compared, 25'000);
}

TEST(DimProperties, AConditionIsATautologyIfAndOnlyIfNoValuesBreakIt) {
  const Shape symbols{Dim::symbol("a", 0, 9), Dim::symbol("b", 0, 9), Dim::symbol("c", 0, 9)};
  std::mt19937 random(1);
  const std::function<Condition(int)> draw = [&](int depth) {
    const Condition first = depth == 0 ? symbols[random() % 3] > 4 : draw(depth - 1);
    if (depth == 0) return random() % 2 == 0 ? first : !first;
    const Condition second = draw(depth - 1);
    return random() % 3 == 0 ? first && second : first || second;
  };
  int missed_by_always = 0;
  for (int i = 0; i < 500; ++i) {
    const Condition condition = draw(3);
    bool holds = true;
    for (const int bits : {0, 1, 2, 3, 4, 5, 6, 7})
      holds &=
          condition.evaluate({{"a", bits % 2 * 9}, {"b", bits / 2 % 2 * 9}, {"c", bits / 4 * 9}});
    ASSERT_EQ(is_tautology(condition), holds) << to_string(condition);
    if (holds && !condition.always()) ++missed_by_always;
  }
  EXPECT_GT(missed_by_always, 20);
}

}  // namespace
}  // namespace opweld::test
