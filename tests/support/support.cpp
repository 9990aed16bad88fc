#include "support/support.hpp"

#include <cstdlib>
#include <random>

namespace {

thread_local std::int64_t allocations = 0;

}  // namespace

void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace opweld::test {
namespace {

const Path& root_folder() {
  static const Path root = [] {
    std::string name = std::filesystem::temp_directory_path() / "opweld-tests-XXXXXX";
    return Path(::mkdtemp(name.data()));
  }();
  return root;
}

// Packs are found from the test program, so that a copy of the build runs elsewhere.
Path beside_program(const char* path) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / path;
}

}  // namespace

std::string refusal_of(const std::function<void()>& body) try {
  body();
  return "nothing was refused";
} catch (const Error& error) {
  return error.what();
}

Path scratch_folder() {
  static int count = 0;
  Path folder = root_folder() / std::to_string(++count);
  create_directories(folder);
  return folder;
}

std::int64_t allocation_count() { return allocations; }

Path demo_pack_path() { return beside_program("../examples/ops/libdemo_ops.so"); }

Path fixture(const std::string& name) { return beside_program("../../tests/fixtures") / name; }

std::string warnings_of(const std::function<void()>& body) {
  testing::internal::CaptureStderr();
  EXPECT_NO_THROW(body());
  return testing::internal::GetCapturedStderr();
}

const Pack& demo_pack() {
  static const Pack pack = load_pack(demo_pack_path());
  return pack;
}

const Pack& broken_pack() {
  static const Pack pack = load_pack(beside_program("libbroken_ops.so"));
  return pack;
}

std::vector<Device> devices() {
  if (std::getenv("OPWELD_TEST_GPU") == nullptr) return {Device::cpu()};
  return {Device::cpu(), Device::cuda()};
}

Tensor counting(const Extents& shape, DType dtype) {
  Tensor tensor = Tensor::empty(dtype, shape);
  for (std::int64_t i = 0; i < volume(shape); ++i) tensor.view().set(i, static_cast<double>(i));
  return tensor;
}

Tensor noise(const Extents& shape, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> values(volume(shape));
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return floats(shape, values);
}

std::vector<double> values_of(const Tensor& tensor) {
  return copy_to(tensor, Device::cpu()).to_vector<double>();
}

}  // namespace opweld::test

int main(int count, char** arguments) {
  testing::InitGoogleMock(&count, arguments);
  ::setenv("OPWELD_CACHE_DIR", (opweld::test::root_folder() / "cache").c_str(), 1);
  ::setenv("OPWELD_VERIFY_PASSES", "1", 1);
  const int status = RUN_ALL_TESTS();
  remove_all(opweld::test::root_folder());
  return status;
}
