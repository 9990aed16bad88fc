// A file is a 64-bit little-endian length, a JSON header of that length, and then the tensors'
// bytes with no gaps.
#include <algorithm>
#include <array>
#include <cstring>

#include "core/digest.hpp"
#include "core/integer.hpp"
#include "core/json.hpp"
#include "core/memory.hpp"
#include "io/contents.hpp"

namespace opweld {
namespace {

constexpr std::int64_t length_bytes = 8;
constexpr const char* metadata_key = "__metadata__";

// In DType's order.
constexpr std::array<std::string_view, std::tuple_size_v<ElementTypes>> type_names{
    "BOOL", "I8",  "I16",  "I32", "I64", "U8",      "U16",    "U32",
    "U64",  "F16", "BF16", "F32", "F64", "F8_E4M3", "F8_E5M2"};

Extents counts(const Json& entry, const char* key) {
  if (!entry.contains(key) || !entry[key].is_array()) fail("it has no list {}", key);
  Extents values;
  for (const Json& value : entry[key]) {
    if (!value.is_number_unsigned() || value.get<std::int64_t>() < 0) {
      fail("its {} holds {}, which is no count", key, json_text(value).substr(0, 40));
    }
    values.push_back(value);
  }
  return values;
}

struct Span {
  std::int64_t begin;
  std::int64_t end;
  std::string_view name;
};

Tensor read_entry(const Json& entry, const Buffer& data, Span& span) {
  const std::string type =
      entry.contains("dtype") && entry["dtype"].is_string() ? entry["dtype"] : "missing";
  const auto* known = std::find(type_names.begin(), type_names.end(), type);
  if (known == type_names.end()) {
    fail("its dtype is {}; these are supported: {}", type, join(type_names));
  }
  const auto dtype = static_cast<DType>(known - type_names.begin());
  const Extents shape = counts(entry, "shape");
  const Extents offsets = counts(entry, "data_offsets");
  const std::int64_t bytes = dense_bytes(dtype, shape);
  if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes) {
    fail("{}{} takes {} bytes, but its data_offsets are {}", dtype, shape, bytes, offsets);
  }
  if (offsets[1] > data.bytes) {
    fail("it ends at byte {} of {}, so the file is cut short; download it again", offsets[1],
         data.bytes);
  }
  span.begin = offsets[0];
  span.end = offsets[1];
  return {part_of(data, offsets[0], bytes), dtype, shape};
}

void check_coverage(std::vector<Span> spans, std::int64_t bytes) {
  std::sort(spans.begin(), spans.end(), [](const Span& a, const Span& b) {
    return std::tie(a.begin, a.end) < std::tie(b.begin, b.end);
  });
  std::int64_t covered = 0;
  for (const Span& span : spans) {
    if (span.begin != covered) {
      fail("the tensor {} starts at byte {}, but the one before it ends at {}", span.name,
           span.begin, covered);
    }
    covered = span.end;
  }
  if (covered != bytes) fail("{} bytes follow the last tensor", bytes - covered);
}

std::map<std::string, std::string> read_metadata(const Json& metadata) {
  const auto is_text = [](const Json& value) { return value.is_string(); };
  if (metadata.is_null()) return {};
  if (!metadata.is_object() || !std::all_of(metadata.begin(), metadata.end(), is_text)) {
    fail("its {} must map strings to strings", metadata_key);
  }
  return metadata;
}

}  // namespace

Weights parse_safetensors(const Buffer& file) {
  const std::string_view bytes = text_of(file);
  refuse_failed_download(bytes);
  if (file.bytes <= length_bytes) fail("it is cut short, at {} bytes", file.bytes);
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), length_bytes);
  if (length > max_header_bytes) {
    fail("it is not safetensors: its header would have {} bytes, and the limit is {}", length,
         max_header_bytes);
  }
  const std::int64_t start = length_bytes + static_cast<std::int64_t>(length);
  if (start > file.bytes) {
    fail("it is cut short: its header ends at byte {} of {}", start, file.bytes);
  }
  const Json header = parse_json_object(bytes.substr(length_bytes, length));
  if (header.size() > max_tensors) {
    fail("it has {} tensors; the limit is {}", header.size(), max_tensors);
  }

  const Buffer data = part_of(file, start, file.bytes - start);
  Weights weights;
  std::vector<Span> spans;
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    if (entry.key() == metadata_key) {
      weights.metadata = read_metadata(*entry);
      continue;
    }
    spans.push_back({0, 0, entry.key()});
    weights.tensors[entry.key()] =
        about("the tensor " + entry.key(), [&] { return read_entry(*entry, data, spans.back()); });
  }
  check_coverage(std::move(spans), data.bytes);
  return weights;
}

void write_safetensors(const Path& path, const Tensors& tensors,
                       const std::map<std::string, std::string>& metadata) {
  // Wider types go first, so that every tensor is aligned.
  std::vector<const Tensors::value_type*> order;
  for (const auto& entry : tensors) order.push_back(&entry);
  std::stable_sort(order.begin(), order.end(), [](const auto* a, const auto* b) {
    return size_of(a->second.dtype()) > size_of(b->second.dtype());
  });
  Json header = Json::object();
  if (!metadata.empty()) header[metadata_key] = metadata;
  std::int64_t offset = 0;
  for (const auto* entry : order) {
    const auto& [name, tensor] = *entry;
    if (name == metadata_key) fail("a tensor cannot be called {}", name);
    const std::int64_t end = checked_add(offset, dense_bytes(tensor.dtype(), tensor.shape()));
    header[name] = {{"dtype", type_names.at(static_cast<std::size_t>(tensor.dtype()))},
                    {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {std::exchange(offset, end), end}}};
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception&) {
    fail("cannot write {}: names and metadata must be UTF-8", path);
  }
  text.resize(round_up(std::ssize(text), length_bytes), ' ');
  NewFile file(path);
  file.write(bytes_of(std::uint64_t{text.size()}));
  file.write(text);
  for (const auto* entry : order) write_elements(file, entry->second);
  file.commit();
}

}  // namespace opweld
