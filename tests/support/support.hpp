// What the tests share.
#pragma once

#include <gmock/gmock.h>

#include "core/files/new_file.hpp"
#include "core/text.hpp"
#include "opweld/declaration.hpp"
#include "opweld/opweld.hpp"

/// Expects an opweld::Error whose message contains `text`.
#define EXPECT_REFUSED(statement, text) \
  EXPECT_THAT(::opweld::test::refusal_of([&] { statement; }), ::testing::HasSubstr(text))

namespace opweld::test {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

/// The message of the Error that `body` throws.
std::string refusal_of(const std::function<void()>& body);

/// A new, empty folder, removed when the tests end.
Path scratch_folder();

/// Allocations by this thread so far.
std::int64_t allocation_count();

const Pack& demo_pack();
const Pack& broken_pack();
Path demo_pack_path();
/// A path under tests/fixtures.
Path fixture(const std::string& name);

/// What `body` writes to standard error.
std::string warnings_of(const std::function<void()>& body);

/// The CPU and, if OPWELD_TEST_GPU is set, a GPU.
std::vector<Device> devices();

inline Tensor floats(const Extents& shape, const std::vector<float>& values) {
  return Tensor::of(shape, values);
}
inline Tensor integers(const Extents& shape, const std::vector<std::int64_t>& values) {
  return Tensor::of(shape, values);
}
/// 0, 1, 2 and so on.
Tensor counting(const Extents& shape, DType dtype = f32);
/// Seeded values in -1..1.
Tensor noise(const Extents& shape, unsigned seed);
/// The elements of a tensor on any device.
std::vector<double> values_of(const Tensor& tensor);

/// A test that runs on each of `devices()`.
class OnDevice : public testing::TestWithParam<Device> {
 protected:
  static Tensor put(const Tensor& tensor) { return copy_to(tensor, GetParam()); }
  static Engine build(const GraphFunction& define, Tensors weights = {},
                      Precision precision = Precision::fp32) {
    return open_engine(define, {std::move(weights)}, {to_string(GetParam()), precision});
  }
};

#define INSTANTIATE_ON_DEVICES(suite)                             \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(devices()), \
                           [](const auto& test) { return test.param.is_cuda() ? "cuda" : "cpu"; })

}  // namespace opweld::test
