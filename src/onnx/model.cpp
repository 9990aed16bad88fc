#include "onnx/model.hpp"

#include <protozero/pbf_writer.hpp>
#include <set>

#include "core/integer.hpp"
#include "core/layout.hpp"
#include "core/memory.hpp"
#include "core/onnx_types.hpp"
#include "core/text.hpp"
#include "core/version.hpp"
#include "onnx/fields.hpp"

namespace opweld {
namespace {

using ProtoWriter = protozero::pbf_writer;

struct Versions {
  int ir;
  int opset;
};
// Older runtimes read only the first of these opsets. Convolutions, pools and some functions take
// bf16 only in the second.
constexpr Versions widely_read{9, 19};
constexpr Versions for_bf16{10, 22};

constexpr std::int64_t max_inner_bytes = 64 << 20;
// Shape inference reads small constants, and only from the model's own file.
constexpr std::int64_t min_external_bytes = 1024;
constexpr std::int64_t external_alignment = 4096;

void put_attribute(ProtoWriter out, const std::string& name, const Attribute& value) {
  out.add_string(proto::attribute::name, name);
  const bool is_real = is_float(value.dtype);
  if (value.kind == Attribute::Kind::scalar) {
    if (is_real) {
      out.add_float(proto::attribute::f, value.as<float>());
    } else {
      out.add_int64(proto::attribute::i, value.as<std::int64_t>());
    }
    out.add_enum(proto::attribute::type,
                 is_real ? proto::attribute_type::real : proto::attribute_type::integer);
  } else if (value.kind != Attribute::Kind::array) {
    out.add_bytes(proto::attribute::s, value.data);
    out.add_enum(proto::attribute::type, proto::attribute_type::string);
  } else if (is_real) {
    for (const float item : value.as<std::vector<float>>())
      out.add_float(proto::attribute::floats, item);
    out.add_enum(proto::attribute::type, proto::attribute_type::reals);
  } else {
    for (const auto item : value.as<std::vector<std::int64_t>>())
      out.add_int64(proto::attribute::ints, item);
    out.add_enum(proto::attribute::type, proto::attribute_type::integers);
  }
}

void put_body(ProtoWriter out, const OnnxModel::Body& body);

void put_node(ProtoWriter out, const OnnxModel::Node& each) {
  for (const std::string& input : each.inputs) out.add_string(proto::node::input, input);
  for (const std::string& output : each.outputs) out.add_string(proto::node::output, output);
  out.add_string(proto::node::name, each.outputs.at(0));
  out.add_string(proto::node::type, each.type);
  for (const auto& [name, value] : each.attributes)
    put_attribute({out, proto::node::attribute}, name, value);
  for (const OnnxModel::Body& body : each.bodies) put_body({out, proto::node::attribute}, body);
  if (!each.domain.empty()) out.add_string(proto::node::domain, each.domain);
}

// Each of these messages has its two parts in fields 1 and 2.
void put_value(ProtoWriter out, const OnnxModel::Value& value) {
  std::string shape;
  for (const Dim& extent : value.shape) {
    ProtoWriter extents(shape);
    ProtoWriter one(extents, 1);
    if (extent.is_constant()) {
      one.add_int64(1, extent.value());
    } else {
      one.add_string(2, to_string(extent));
    }
  }
  out.add_string(1, value.name);
  ProtoWriter type(out, 2);
  ProtoWriter of_tensor(type, 1);
  of_tensor.add_int32(1, onnx_type(value.dtype));
  of_tensor.add_message(2, shape);
}

void put_body(ProtoWriter out, const OnnxModel::Body& body) {
  out.add_string(proto::attribute::name, body.name);
  out.add_enum(proto::attribute::type, proto::attribute_type::graph);
  ProtoWriter graph(out, proto::attribute::g);
  for (const OnnxModel::Node& each : body.nodes) put_node({graph, proto::graph::node}, each);
  graph.add_string(proto::graph::name, body.name);
  for (const OnnxModel::Value& value : body.inputs) put_value({graph, proto::graph::input}, value);
  for (const OnnxModel::Value& value : body.outputs)
    put_value({graph, proto::graph::output}, value);
}

void add_domains(const std::vector<OnnxModel::Node>& nodes, std::set<std::string>& domains) {
  for (const OnnxModel::Node& each : nodes) {
    domains.insert(each.domain);
    for (const OnnxModel::Body& body : each.bodies) add_domains(body.nodes, domains);
  }
}

void put_pair(ProtoWriter out, const std::string& key, const std::string& value) {
  out.add_string(1, key);
  out.add_string(2, value);
}

void put_opset(ProtoWriter out, const std::string& domain, int number) {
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

void put_constant(ProtoWriter out, const OnnxModel::Constant& constant, ExternalData* external) {
  for (const Dim& extent : constant.shape) out.add_int64(proto::tensor::dims, extent.value());
  out.add_int32(proto::tensor::type, onnx_type(constant.dtype));
  out.add_string(proto::tensor::name, constant.name);
  const Buffer data = constant.make();
  if (external == nullptr || data.bytes < min_external_bytes) {
    out.add_bytes(proto::tensor::raw_data, text_of(data).data(), text_of(data).size());
  } else {
    const std::int64_t offset = round_up(external->bytes, external_alignment);
    external->file.write(std::string(offset - external->bytes, '\0'));
    external->file.write(text_of(data));
    external->bytes = offset + data.bytes;
    put_pair({out, proto::tensor::external_data}, "location", external->name);
    put_pair({out, proto::tensor::external_data}, "offset", std::to_string(offset));
    put_pair({out, proto::tensor::external_data}, "length", std::to_string(data.bytes));
    out.add_enum(proto::tensor::location, 1);
  }
  release_pages(data);
}

void put_graph(ProtoWriter out, const OnnxModel& all, ExternalData* external) {
  for (const OnnxModel::Node& each : all.nodes) put_node({out, proto::graph::node}, each);
  out.add_string(proto::graph::name, "opweld");
  for (const auto& constant : all.constants)
    put_constant({out, proto::graph::initializer}, constant, external);
  for (const OnnxModel::Value& value : all.inputs) put_value({out, proto::graph::input}, value);
  for (const OnnxModel::Value& value : all.outputs) put_value({out, proto::graph::output}, value);
  for (const OnnxModel::Value& value : all.known) put_value({out, proto::graph::value}, value);
}

std::string encode(const OnnxModel& all, ExternalData* external) {
  std::string bytes;
  ProtoWriter out(bytes);
  const Versions versions = all.has_bf16 ? for_bf16 : widely_read;
  out.add_int64(proto::model::ir, versions.ir);
  out.add_string(proto::model::producer, "opweld");
  out.add_string(proto::model::producer_version, std::string(version()));
  put_graph({out, proto::model::graph}, all, external);
  std::set<std::string> domains{""};
  add_domains(all.nodes, domains);
  for (const std::string& domain : domains)
    put_opset({out, proto::model::opset}, domain, domain.empty() ? versions.opset : 1);
  return bytes;
}

}  // namespace

int opset_of(const OnnxModel& model) { return (model.has_bf16 ? for_bf16 : widely_read).opset; }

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

}  // namespace opweld
