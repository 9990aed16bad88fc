#include "onnx/import/stored_tensors.hpp"

#include "core/convert.hpp"
#include "core/integer.hpp"
#include "core/memory.hpp"
#include "core/onnx_types.hpp"
#include "onnx/fields.hpp"
#include "onnx/proto_field.hpp"

namespace opweld::importing {
namespace {

enum { uint4 = 21, int4 = 22, uint2 = 25, int2 = 26 };

// A sparse tensor may describe far more than its file holds.
constexpr std::int64_t max_densified_bytes = std::int64_t{1} << 30U;

Tensor unpacked(const Buffer& bytes, int bits, DType dtype, const Extents& shape) {
  Tensor tensor = Tensor::empty(dtype, shape);
  const int sign = dtype == i8 ? 1 << (bits - 1) : 0;
  for (std::int64_t i = 0; i < volume(shape); ++i) {
    const int code = static_cast<const std::uint8_t*>(bytes.data)[i * bits / 8] >> (i * bits % 8) &
                     ((1 << bits) - 1);
    static_cast<std::uint8_t*>(tensor.data())[i] = (code ^ sign) - sign;
  }
  return tensor;
}

}  // namespace

DType dtype_from_onnx(std::int64_t type) {
  const auto* found = std::ranges::find(onnx_types, type);
  if (found != onnx_types.end()) return static_cast<DType>(found - onnx_types.begin());
  if (type == 8) fail("opweld has no strings");
  fail("opweld has no element type that ONNX numbers {}", type);
}

int packed_bits(std::int64_t type) {
  return type == uint4 || type == int4 ? 4 : type == uint2 || type == int2 ? 2 : 0;
}

DType unpacked_dtype(std::int64_t type) { return type == int4 || type == int2 ? i8 : u8; }

Tensor StoredTensors::load(const OnnxFile::Stored& stored) {
  return about(formatted("the tensor {}", stored.name), [&] {
    if (!stored.parts.empty()) return densified(stored);
    const Extents shape(stored.shape);
    if (const int bits = packed_bits(stored.type); bits > 0) {
      const Buffer bytes = bytes_of(stored, u8, ceil_divide(volume(shape), 8 / bits));
      return unpacked(bytes, bits, unpacked_dtype(stored.type), shape);
    }
    const DType dtype = dtype_from_onnx(stored.type);
    return Tensor(bytes_of(stored, dtype, dense_bytes(dtype, shape)), dtype, shape);
  });
}

Buffer StoredTensors::bytes_of(const OnnxFile::Stored& stored, DType dtype, std::int64_t wanted) {
  if (stored.is_external) return external_bytes(stored, wanted);
  std::vector<OnnxFile::Text> pieces;
  std::vector<std::int64_t> integers;
  for (ProtoField field(stored.message); field.next();) {
    namespace tag = proto::tensor;
    if (field.tag() == tag::raw_data || field.tag() == tag::floats || field.tag() == tag::doubles)
      pieces.push_back(field.numbers());
    if (field.tag() == tag::int32s || field.tag() == tag::int64s || field.tag() == tag::uint64s)
      field.append_to(integers);
  }
  // An integer field holds the bits of any narrower element in its low bytes.
  for (const std::int64_t& integer : integers)
    pieces.emplace_back(reinterpret_cast<const char*>(&integer), size_of(dtype));
  std::int64_t held = 0;
  for (const OnnxFile::Text& piece : pieces) held += std::ssize(piece);
  if (held != wanted) fail("it holds {} bytes, but its shape needs {}", held, wanted);
  if (pieces.size() == 1 && integers.empty())
    return part_of(file_.bytes, pieces[0].data() - static_cast<const char*>(file_.bytes.data),
                   wanted);
  Buffer joined = allocate_host(wanted);
  char* next = static_cast<char*>(joined.data);
  for (const OnnxFile::Text& piece : pieces) next = std::ranges::copy(piece, next).out;
  return joined;
}

Buffer StoredTensors::external_bytes(const OnnxFile::Stored& stored, std::int64_t wanted) {
  const OnnxFile::Text location = stored.external.at("location");
  if (!mapped_.contains(location))
    mapped_.emplace(location, map_file(file_.external_path(location)));
  const auto number = [&](const char* key, std::int64_t otherwise) {
    const auto found = stored.external.find(key);
    return found == stored.external.end() ? otherwise : parse_integer(found->second).value_or(-1);
  };
  const Buffer& file = mapped_[location];
  const std::int64_t offset = number("offset", 0);
  if (const std::int64_t length = number("length", 0); length != 0 && length != wanted)
    fail("its length is {}, but its shape needs {} bytes", length, wanted);
  if (offset < 0 || wanted > file.bytes - offset)
    fail("its {} bytes from {} are not within {}, which has {}", wanted, offset, location,
         file.bytes);
  return part_of(file, offset, wanted);
}

Tensor StoredTensors::densified(const OnnxFile::Stored& stored) {
  const Tensor values = load(stored.parts[0]);
  const std::vector<std::int64_t> indices = load(stored.parts[1]).to_vector<std::int64_t>();
  const Extents shape(stored.shape);
  const std::int64_t bytes = dense_bytes(values.dtype(), shape);
  if (bytes > max_densified_bytes) fail("it is sparse, and would take {} bytes", bytes);
  Tensor dense = Tensor::empty(values.dtype(), shape);
  std::fill_n(static_cast<char*>(dense.data()), bytes, 0);
  // Each value has either one index in row-major order, or one for each axis.
  const Extents extents = stored.parts[1].shape.size() == 1 ? Extents{volume(shape)} : shape;
  if (std::ssize(indices) != values.view().size() * std::ssize(extents))
    fail("its indices do not fit its values");
  auto index = indices.begin();
  for (std::int64_t i = 0; i < values.view().size(); ++i) {
    std::int64_t place = 0;
    for (const std::int64_t extent : extents) {
      if (*index < 0 || *index >= extent) fail("its index {} is outside it", *index);
      place = place * extent + *index++;
    }
    convert_run({element_at(dense.view(), place), dense.dtype()},
                {element_at(values.view(), i), values.dtype()}, 1);
  }
  return dense;
}

}  // namespace opweld::importing
