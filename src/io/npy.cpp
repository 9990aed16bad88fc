// A file is a magic string, a version, a length, a Python dict of that length, and the elements.
#include <algorithm>
#include <array>
#include <cstring>

#include "core/digest.hpp"
#include "core/integer.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "io/contents.hpp"
#include "io/zip.hpp"

namespace opweld {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

// In DType's order; NumPy has no code for the empty ones.
constexpr std::array<std::string_view, std::tuple_size_v<ElementTypes>> type_codes{
    "b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "", "f4", "f8", "", ""};

// What follows `'key':`.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t at = header.find_first_not_of(
      " '\":", std::min(find_word(header, key), header.size()) + key.size());
  if (at == std::string_view::npos) fail("its header has no {}", key);
  return header.substr(at);
}

Extents parse_shape(std::string_view text) {
  const std::size_t close = text.find(')');
  if (!text.starts_with('(') || close == std::string_view::npos) fail("its shape is not a tuple");
  std::vector<std::string> parts = split(text.substr(1, close - 1), ',');
  if (parts.back().empty()) parts.pop_back();
  Extents shape;
  for (std::string& part : parts) {
    if (part.ends_with('L')) part.pop_back();  // Python 2 wrote these.
    const std::optional<std::int64_t> extent = parse_integer(part);
    if (!extent) fail("its shape holds '{}', which is no count", part.substr(0, 40));
    shape.push_back(*extent);
  }
  return shape;
}

Extents reversed(const Extents& values) {
  Extents result;
  for (std::size_t i = values.size(); i-- > 0;) result.push_back(values[i]);
  return result;
}

}  // namespace

Tensor parse_npy(const Buffer& file) {
  const std::string_view bytes = text_of(file);
  refuse_failed_download(bytes);
  if (!magic.starts_with(bytes.substr(0, magic.size()))) fail("it is not a .npy file");
  if (bytes.size() < 12) fail("it is cut short, at {} bytes", bytes.size());
  if (bytes[6] < 1 || bytes[6] > 3) {
    fail("its .npy version is {}; 1 to 3 are supported", int{bytes[6]});
  }
  const std::int64_t start = bytes[6] == 1 ? 10 : 12;
  std::int64_t length = 0;
  std::memcpy(&length, &bytes[8], start - 8);
  if (length > std::min(max_header_bytes, file.bytes - start)) {
    fail("it is cut short: its header has {} bytes", length);
  }
  const std::string_view header = bytes.substr(start, length);

  std::string_view descr = value_of(header, "descr");
  descr = descr.substr(0, std::min<std::size_t>(descr.find_first_of("'\""), 20));
  const auto* code =
      std::find(type_codes.begin(), type_codes.end(), descr.size() > 1 ? descr.substr(1) : "?");
  if (code == type_codes.end()) {
    fail("its dtype is {}; only bools, integers and real floats are supported", descr);
  }
  const auto dtype = static_cast<DType>(code - type_codes.begin());
  const Extents shape = parse_shape(value_of(header, "shape"));
  const std::int64_t needed = dense_bytes(dtype, shape);
  if (needed > file.bytes - start - length) {
    fail("it is cut short: {}{} takes {} bytes, and it has {}", dtype, shape, needed,
         file.bytes - start - length);
  }
  const Buffer data = part_of(file, start + length, needed);
  const bool fortran = value_of(header, "fortran_order").starts_with("True");
  return aligned({descr[0] == '>' ? with_bytes_swapped(data, size_of(dtype)) : data, dtype, shape,
                  fortran ? reversed(dense_strides(reversed(shape))) : dense_strides(shape)});
}

Weights parse_npz(const Buffer& file) {
  refuse_failed_download(text_of(file));
  const Zip zip(file);
  Weights arrays;
  for (const Zip::Member& member : zip.members()) {
    const std::string name = member.name.substr(0, member.name.rfind(".npy"));
    arrays.tensors[name] = about("the array " + name, [&] { return parse_npy(zip.view(member)); });
  }
  return arrays;
}

Tensor read_npy(const Path& path) {
  const Buffer file = load_file(path);
  return about(path, [&] { return parse_npy(file); });
}

void write_npy(const Path& path, const Tensor& tensor) {
  const std::string_view code = type_codes.at(static_cast<std::size_t>(tensor.dtype()));
  if (code.empty()) fail("cannot write {}: .npy has no {}; use safetensors", path, tensor.dtype());
  std::string header = formatted("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 size_of(tensor.dtype()) == 1 ? "|" : "<", code,
                                 join(tensor.shape()), tensor.shape().size() == 1 ? "," : "");
  // The elements start at a multiple of 64.
  header.resize(round_up(std::ssize(header) + 11, 64) - 11, ' ');
  header += '\n';
  NewFile file(path);
  file.write(magic);
  file.write({"\1\0", 2});
  file.write(bytes_of(static_cast<std::uint16_t>(header.size())));
  file.write(header);
  write_elements(file, tensor);
  file.commit();
}

}  // namespace opweld
