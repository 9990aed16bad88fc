// The field numbers are those of onnx.proto.
#include "onnx/model.hpp"

#include <protozero/pbf_writer.hpp>

#include "core/integer.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/onnx_types.hpp"
#include "core/version.hpp"
#include "core/wire.hpp"
#include "io/contents.hpp"

namespace opweld {
namespace {

using Writer = protozero::pbf_writer;

struct Versions {
  int ir;
  int opset;
};
// Older hosts read the first. Convolutions, pools and some functions take bf16 only in the second.
constexpr Versions widely_read{9, 19};
constexpr Versions for_bf16{10, 22};

constexpr std::int64_t max_inner_bytes = 64 << 20;
// Shape inference reads small constants, and only from the model's own file.
constexpr std::int64_t min_external_bytes = 1024;
constexpr std::int64_t external_alignment = 4096;

namespace model {
enum { ir = 1, producer = 2, producer_version = 3, graph = 7, opset = 8, function = 25 };
}
namespace graph {
enum { node = 1, name = 2, initializer = 5, input = 11, output = 12, value = 13, sparse = 15 };
}
namespace node {
enum { input = 1, output = 2, name = 3, type = 4, attribute = 5, domain = 7 };
}
namespace attribute {
enum {
  name = 1,
  f = 2,
  i = 3,
  s = 4,
  t = 5,
  g = 6,
  floats = 7,
  ints = 8,
  tensors = 10,
  graphs = 11,
  type = 20,
  sparse = 22
};
}
namespace attribute_type {
enum { real = 1, integer = 2, string = 3, reals = 6, integers = 7 };
}
namespace tensor {
enum { dims = 1, type = 2, name = 8, raw_data = 9, external_data = 13, location = 14 };
}

void put_attribute(Writer out, const std::string& name, const Attribute& value) {
  out.add_string(attribute::name, name);
  const bool is_real = is_float(value.dtype);
  if (value.kind == Attribute::Kind::scalar) {
    is_real ? out.add_float(attribute::f, value.as<float>())
            : out.add_int64(attribute::i, value.as<std::int64_t>());
    out.add_enum(attribute::type, is_real ? attribute_type::real : attribute_type::integer);
  } else if (value.kind != Attribute::Kind::array) {
    out.add_bytes(attribute::s, value.data);
    out.add_enum(attribute::type, attribute_type::string);
  } else if (is_real) {
    for (const float item : value.as<std::vector<float>>()) out.add_float(attribute::floats, item);
    out.add_enum(attribute::type, attribute_type::reals);
  } else {
    for (const auto item : value.as<std::vector<std::int64_t>>())
      out.add_int64(attribute::ints, item);
    out.add_enum(attribute::type, attribute_type::integers);
  }
}

void put_node(Writer out, const OnnxModel::Node& each) {
  for (const std::string& input : each.inputs) out.add_string(node::input, input);
  for (const std::string& output : each.outputs) out.add_string(node::output, output);
  out.add_string(node::name, each.outputs.at(0));
  out.add_string(node::type, each.type);
  for (const auto& [name, value] : each.attributes)
    put_attribute({out, node::attribute}, name, value);
  if (!each.domain.empty()) out.add_string(node::domain, each.domain);
}

// Each of these messages has its two parts in fields 1 and 2.
void put_value(Writer out, const OnnxModel::Value& value) {
  std::string shape;
  for (const Dim& extent : value.shape) {
    Writer extents(shape);
    Writer one(extents, 1);
    extent.is_constant() ? one.add_int64(1, extent.value()) : one.add_string(2, to_string(extent));
  }
  out.add_string(1, value.name);
  Writer type(out, 2);
  Writer of_tensor(type, 1);
  of_tensor.add_int32(1, onnx_type(value.dtype));
  of_tensor.add_message(2, shape);
}

void put_pair(Writer out, const std::string& key, const std::string& value) {
  out.add_string(1, key);
  out.add_string(2, value);
}

void put_opset(Writer out, const std::string& domain, int number) {
  out.add_string(1, domain);
  out.add_int64(2, number);
}

std::int64_t bytes_in(const OnnxModel::Constant& constant) {
  return dense_bytes(constant.dtype, evaluate(constant.shape, {}));
}

std::int64_t constant_bytes(const OnnxModel& all) {
  std::int64_t bytes = 0;
  for (const OnnxModel::Constant& constant : all.constants) bytes += bytes_in(constant);
  return bytes;
}

struct ExternalData {
  std::string name;
  NewFile file;
  std::int64_t bytes = 0;
};

void put_constant(Writer out, const OnnxModel::Constant& constant, ExternalData* external) {
  for (const Dim& extent : constant.shape) out.add_int64(tensor::dims, extent.value());
  out.add_int32(tensor::type, onnx_type(constant.dtype));
  out.add_string(tensor::name, constant.name);
  const Buffer data = constant.make();
  if (external == nullptr || data.bytes < min_external_bytes) {
    out.add_bytes(tensor::raw_data, text_of(data).data(), text_of(data).size());
  } else {
    const std::int64_t offset = round_up(external->bytes, external_alignment);
    external->file.write(std::string(offset - external->bytes, '\0'));
    external->file.write(text_of(data));
    external->bytes = offset + data.bytes;
    put_pair({out, tensor::external_data}, "location", external->name);
    put_pair({out, tensor::external_data}, "offset", std::to_string(offset));
    put_pair({out, tensor::external_data}, "length", std::to_string(data.bytes));
    out.add_enum(tensor::location, 1);
  }
  release_pages(data);
}

void put_graph(Writer out, const OnnxModel& all, ExternalData* external) {
  for (const OnnxModel::Node& each : all.nodes) put_node({out, graph::node}, each);
  out.add_string(graph::name, "opweld");
  for (const auto& constant : all.constants)
    put_constant({out, graph::initializer}, constant, external);
  for (const OnnxModel::Value& value : all.inputs) put_value({out, graph::input}, value);
  for (const OnnxModel::Value& value : all.outputs) put_value({out, graph::output}, value);
  for (const OnnxModel::Value& value : all.known) put_value({out, graph::value}, value);
}

std::string encode(const OnnxModel& all, ExternalData* external) {
  std::string bytes;
  Writer out(bytes);
  const Versions versions = all.has_bf16 ? for_bf16 : widely_read;
  out.add_int64(model::ir, versions.ir);
  out.add_string(model::producer, "opweld");
  out.add_string(model::producer_version, std::string(version()));
  put_graph({out, model::graph}, all, external);
  std::set<std::string> domains{""};
  for (const OnnxModel::Node& each : all.nodes) domains.insert(each.domain);
  for (const std::string& domain : domains)
    put_opset({out, model::opset}, domain, domain.empty() ? versions.opset : 1);
  return bytes;
}

enum class Message { model, graph, function, node, attribute, sparse_tensor, tensor, pair };

// Every way from a model down to a tensor's external data.
const std::map<std::pair<Message, int>, Message> nesting{
    {{Message::model, model::graph}, Message::graph},
    {{Message::model, model::function}, Message::function},
    {{Message::function, 7}, Message::node},
    {{Message::graph, graph::node}, Message::node},
    {{Message::graph, graph::initializer}, Message::tensor},
    {{Message::graph, graph::sparse}, Message::sparse_tensor},
    {{Message::node, node::attribute}, Message::attribute},
    {{Message::attribute, attribute::t}, Message::tensor},
    {{Message::attribute, attribute::tensors}, Message::tensor},
    {{Message::attribute, attribute::g}, Message::graph},
    {{Message::attribute, attribute::graphs}, Message::graph},
    {{Message::attribute, attribute::sparse}, Message::sparse_tensor},
    {{Message::sparse_tensor, 1}, Message::tensor},
    {{Message::sparse_tensor, 2}, Message::tensor},
    {{Message::tensor, tensor::external_data}, Message::pair}};

void find_locations(std::string_view bytes, Message kind, int depth, std::set<std::string>& found) {
  std::map<std::uint32_t, std::string_view> fields;
  while (!bytes.empty()) {
    const wire::Field field = wire::take_field(bytes, depth);
    fields[field.tag] = field.text;
    if (const auto inner = nesting.find({kind, field.tag}); inner != nesting.end()) {
      find_locations(field.bytes(), inner->second, depth + 1, found);
    }
  }
  if (kind == Message::model && !fields.contains(model::graph)) fail("it has no graph");
  if (kind == Message::pair && fields[1] == "location") found.emplace(fields[2]);
}

}  // namespace

std::string encode_onnx(const OnnxModel& model) {
  if (constant_bytes(model) > 2'000'000'000) {
    fail("its weights take {} bytes, and ONNX holds 2 GB; export it to a file first",
         constant_bytes(model));
  }
  return encode(model, nullptr);
}

std::vector<Path> write_onnx(const Path& path, const OnnxModel& model) {
  NewFile file(path);
  std::vector<Path> written{path};
  if (constant_bytes(model) < max_inner_bytes) {
    file.write(encode(model, nullptr));
  } else {
    const Path& data = written.emplace_back(path.native() + ".data");
    ExternalData external{data.filename(), NewFile(data)};
    file.write(encode(model, &external));
    external.file.commit();
  }
  file.commit();
  return written;
}

std::set<std::string> external_files(std::string_view model) {
  refuse_failed_download(model);
  std::set<std::string> found;
  about("it is cut short, or is not ONNX",
        [&] { find_locations(model, Message::model, 0, found); });
  return found;
}

}  // namespace opweld
