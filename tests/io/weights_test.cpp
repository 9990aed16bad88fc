#include "core/digest.hpp"
#include "fuzz/targets.hpp"
#include "io/contents.hpp"
#include "support/support.hpp"

namespace opweld::test {
namespace {

Weights parse(const std::string& header, std::size_t data_bytes) {
  return parse_safetensors(
      buffer_of(std::string(bytes_of(header.size())) + header + std::string(data_bytes, '\1')));
}

std::string entry(const char* dtype, const char* shape, const char* offsets) {
  return formatted(R"({{"dtype":"{}","shape":{},"data_offsets":{}}})", dtype, shape, offsets);
}

TEST(Safetensors, KeepEveryTypeAndTheirMetadata) {
  Tensors tensors{{"scalar", counting({})}, {"empty", counting({0, 3})}};
  for (int i = 0; i <= static_cast<int>(f8e5m2); ++i) {
    tensors[std::to_string(i)] = counting({3}, static_cast<DType>(i));
  }
  const Path path = scratch_folder() / "a b.safetensors";
  write_safetensors(path, tensors, {{"by", "caf\xc3\xa9"}});
  const Weights read = read_weights(path.parent_path());
  EXPECT_EQ(read.metadata.at("by"), "caf\xc3\xa9");
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(to_string(read.tensors.at(name)), to_string(tensor));
    EXPECT_EQ(values_of(read.tensors.at(name)), values_of(tensor));
  }
}

TEST(Safetensors, EveryOffsetIsChecked) {
  const auto one = [](const std::string& text) { return "{\"w\":" + text + "}"; };
  EXPECT_REFUSED(parse(one(entry("F32", "[2]", "[0,8]")), 7), "the file is cut short");
  EXPECT_REFUSED(parse(one(entry("F32", "[2]", "[0,8]")), 9), "1 bytes follow the last tensor");
  EXPECT_REFUSED(parse(one(entry("F32", "[3]", "[0,8]")), 8), "f32[3] takes 12 bytes");
  EXPECT_REFUSED(parse(one(entry("F32", "[2]", "[-8,0]")), 8), "holds -8, which is no count");
  EXPECT_REFUSED(parse(one(entry("F32", "[4611686018427387904,4]", "[0,0]")), 0),
                 "overflows 64 bits");
  EXPECT_REFUSED(parse(one(entry("C64", "[1]", "[0,8]")), 8), "its dtype is C64");
  EXPECT_REFUSED(
      parse(one(entry("U8", "[4]", "[0,4]") + ",\"x\":" + entry("U8", "[4]", "[2,6]")), 6),
      "x starts at byte 2");
  EXPECT_REFUSED(parse(one(std::string(300, '[')), 0), "nested over 200 deep");
  EXPECT_REFUSED(parse_safetensors(buffer_of(std::string(20, 'x'))), "the limit is 100000000");
}

TEST(Safetensors, FailedDownloadsAreNamed) {
  EXPECT_REFUSED(parse_safetensors(buffer_of("version https://git-lfs.github.com/spec/v1\n")),
                 "Git LFS pointer");
  EXPECT_REFUSED(parse_safetensors(buffer_of("\n<!DOCTYPE html><html>")), "HTML page");
}

TEST(Safetensors, ShardsAreReadThroughTheirIndex) {
  const Path folder = scratch_folder();
  write_safetensors(folder / "1.safetensors", {{"a", counting({2})}});
  write_safetensors(folder / "2.safetensors", {{"b", counting({3})}});
  const auto read = [&](const char* second) {
    write_file(folder / "model.safetensors.index.json",
               formatted(R"({{"weight_map":{{"a":"1.safetensors","b":"{}"}}}})", second));
    return read_weights(folder);
  };
  EXPECT_THAT(values_of(read("2.safetensors").tensors.at("b")), ElementsAre(0, 1, 2));
  EXPECT_REFUSED(read("1.safetensors"), "puts b in 1.safetensors, but it is not there");
  EXPECT_REFUSED(read("3.safetensors"), "3.safetensors: No such file");
  EXPECT_REFUSED(read("../2.safetensors"), "must be a file in the same folder");
}

}  // namespace
}  // namespace opweld::test
