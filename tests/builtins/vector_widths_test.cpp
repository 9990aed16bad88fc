// Vector code at every width that this processor runs, around the edges of its tiles.
#include <cmath>
#include <random>

#include "builtins/attention/attention_math.hpp"
#include "builtins/gemm/gemm_math.hpp"
#include "core/xxh3.hpp"
#include "support/support.hpp"

namespace opweld {
namespace {

template <class Body>
void for_each_width(const Body& body) {
  body.template operator()<VectorWidth::baseline>();
#ifdef __x86_64__
  if (vector_width() >= VectorWidth::avx2) body.template operator()<VectorWidth::avx2>();
  if (vector_width() >= VectorWidth::avx512) body.template operator()<VectorWidth::avx512>();
#endif
}

template <class T>
std::vector<T> whole_numbers(std::int64_t count, int low, int high) {
  std::minstd_rand random(count);
  std::vector<T> numbers(count);
  for (T& number : numbers)
    number = static_cast<T>(std::uniform_int_distribution(low, high)(random));
  return numbers;
}

// Sums of these whole numbers are exact in every type. c has one more column, which must stay.
template <VectorWidth Width, class A, class B, class C>
void check_products(RowProduct::Words words, int a_low, int a_high, int b_most) {
  constexpr std::int64_t in_word = 4 / sizeof(A);
  const auto scratch = std::make_unique<RowProduct::Scratch>();
  for (const auto [rows, columns, depth] : std::vector<std::array<std::int64_t, 3>>{{1, 1, 1},
                                                                                    {3, 50, 21},
                                                                                    {23, 7, 300},
                                                                                    {45, 3, 17},
                                                                                    {16, 97, 5},
                                                                                    {81, 13, 530},
                                                                                    {131, 6, 9},
                                                                                    {270, 5, 33}}) {
    const std::int64_t length = depth * in_word;
    const std::vector<A> a = whole_numbers<A>(rows * length, a_low, a_high);
    const std::vector<B> b = whole_numbers<B>(columns * length, -b_most - 1, b_most);
    std::vector<C> found(rows * (columns + 1), 7);
    std::vector<C> expected = found;
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      for (std::int64_t k = 0; k < length; ++k)
        expected[i + i / columns] += a[i / columns * length + k] * b[i % columns * length + k];
    }
    multiply_rows<Width>(
        {words, rows, columns, depth, a.data(), depth, b.data(), depth, found.data(), columns + 1},
        *scratch);
    EXPECT_EQ(found, expected) << rows << " by " << columns << " at width "
                               << static_cast<int>(Width);
  }
}

TEST(VectorWidths, ProductsAreExact) {
  using enum RowProduct::Words;
  for_each_width([]<VectorWidth Width>() {
    check_products<Width, float, float, float>(floats, -9, 9, 9);
    check_products<Width, std::int16_t, std::int16_t, std::int32_t>(pairs, -128, 127, 127);
    if (Width == VectorWidth::avx512 && multiplies_bytes())
      check_products<Width, std::uint8_t, std::int8_t, std::int32_t>(quads, 0, 255, 127);
  });
}

double attended(const QueryBlock& b, std::int64_t query, std::int64_t element) {
  double total = 0;
  double sum = 0;
  for (std::int64_t key = 0; key < b.keys && key <= b.last_seen + query; ++key) {
    double score = b.key_bias[key] + b.bias.data[query * b.keys + key];
    for (std::int64_t i = 0; i < b.size; ++i)
      score += b.scale * b.q.data[query * b.size + i] * b.k.data[key * b.size + i];
    total += std::exp(score);
    sum += std::exp(score) * b.v.data[key * b.size + element];
  }
  return total == 0 ? 0 : sum / total;
}

TEST(VectorWidths, AttentionSeesOnlyWhatItMay) {
  for (const auto [queries, keys, size, last_seen] : std::vector<std::array<std::int64_t, 4>>{
           {1, 1, 1, 1}, {64, 200, 19, 200}, {37, 150, 8, 0}, {21, 130, 33, 90}}) {
    std::vector<float> q = whole_numbers<float>(queries * size, -3, 3);
    std::vector<float> k = whole_numbers<float>(keys * size, -3, 3);
    std::vector<float> v = whole_numbers<float>(keys * size + 1, -3, 3);
    std::vector<float> bias = whole_numbers<float>(queries * keys, -3, 3);
    std::vector<float> key_bias = whole_numbers<float>(keys, -1, 1);
    for (std::int64_t key = 0; key < keys; key += 5) key_bias[key] = -HUGE_VALF;
    std::vector<QueryBlock::Scratch> scratch(size + QueryBlock::spare_scratch);
    std::vector<float> y(q.size());
    const QueryBlock block{{q.data(), size},
                           {k.data(), size},
                           {v.data(), size},
                           {y.data(), size},
                           queries,
                           keys,
                           size,
                           0.25,
                           key_bias.data(),
                           {bias.data(), keys},
                           last_seen,
                           scratch.data()};
    std::vector<double> expected;
    for (std::int64_t i = 0; i < std::ssize(y); ++i)
      expected.push_back(attended(block, i / size, i % size));
    for_each_width([&]<VectorWidth Width>() {
      std::ranges::fill(y, NAN);
      attend_block<Width>(block);
      EXPECT_THAT(y, testing::Pointwise(testing::FloatNear(3e-6), expected));
    });
  }
}

TEST(VectorWidths, GiveOneDigest) {
  const std::vector<char> bytes = whole_numbers<char>(70'001, 0, 127);
  const XXH128_hash_t expected = XXH3_128bits(bytes.data(), bytes.size());
  for_each_width([&]<VectorWidth Width>() {
    for (const std::size_t first : {1, 255, 256, 1025, 70'000}) {
      XXH3_state_t state{};
      XXH3_128bits_reset(&state);
      update_xxh3<Width>(state, bytes.data(), first);
      update_xxh3<Width>(state, bytes.data() + first, bytes.size() - first);
      EXPECT_TRUE(XXH128_isEqual(XXH3_128bits_digest(&state), expected)) << first;
    }
  });
}

}  // namespace
}  // namespace opweld
