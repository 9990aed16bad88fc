#include "onnx/file.hpp"

#include <array>

#include "core/text.hpp"
#include "io/contents.hpp"
#include "onnx/fields.hpp"
#include "onnx/proto_field.hpp"

namespace opweld {
namespace {

using Text = OnnxFile::Text;

class OnnxParser {
 public:
  explicit OnnxParser(OnnxFile& file) : file_(file) {}

  void read_model(Text message) {
    bool has_graph = false;
    for (ProtoField field(message); field.next();) {
      if (field.tag() == proto::model::graph) file_.graph = read_graph(field.text(), 0);
      if (field.tag() == proto::model::opset) read_opset(field.text(), file_.opsets);
      if (field.tag() == proto::model::function) read_function(field.text());
      has_graph |= field.tag() == proto::model::graph;
    }
    if (!has_graph) fail("it has no graph");
  }

 private:
  static Text domain_of(Text name) { return name == "ai.onnx" ? "" : name; }

  // Each of the small messages has its two parts in fields 1 and 2.
  static void read_pair(Text message, std::map<Text, Text>& pairs) {
    std::array<Text, 2> parts;
    for (ProtoField field(message); field.next();) {
      if (field.tag() <= 2) parts[field.tag() - 1] = field.text();
    }
    pairs[parts[0]] = parts[1];
  }

  static void read_opset(Text message, OnnxFile::Opsets& opsets) {
    Text domain;
    std::int64_t version = 0;
    for (ProtoField field(message); field.next();) {
      if (field.tag() == 1) domain = domain_of(field.text());
      if (field.tag() == 2) version = field.integer();
    }
    opsets[domain] = version;
  }

  static OnnxFile::Port::Axis read_axis(Text message) {
    OnnxFile::Port::Axis axis;
    for (ProtoField field(message); field.next();) {
      if (field.tag() == 1) axis.extent = field.integer();
      if (field.tag() == 2) axis.name = field.text();
    }
    return axis;
  }

  static void read_tensor_type(Text message, OnnxFile::Port& port) {
    for (ProtoField field(message); field.next();) {
      if (field.tag() == 1) port.type = static_cast<int>(field.integer());
      if (field.tag() != 2) continue;
      std::vector<OnnxFile::Port::Axis>& axes = port.axes.emplace();
      for (ProtoField axis(field.text()); axis.next();) axes.push_back(read_axis(axis.text()));
    }
  }

  static OnnxFile::Port read_port(Text message) {
    OnnxFile::Port port;
    for (ProtoField field(message); field.next();) {
      if (field.tag() == 1) port.name = field.text();
      if (field.tag() != 2) continue;
      for (ProtoField type(field.text()); type.next();) {
        if (type.tag() == proto::type::tensor) read_tensor_type(type.text(), port);
      }
    }
    return port;
  }

  OnnxFile::Stored read_tensor(Text message) {
    OnnxFile::Stored tensor{.message = message};
    for (ProtoField field(message); field.next();) {
      if (field.tag() == proto::tensor::dims) field.append_to(tensor.shape);
      if (field.tag() == proto::tensor::type) tensor.type = static_cast<int>(field.integer());
      if (field.tag() == proto::tensor::name) tensor.name = field.text();
      if (field.tag() == proto::tensor::external_data) read_pair(field.text(), tensor.external);
      if (field.tag() == proto::tensor::location) tensor.is_external = field.integer() == 1;
    }
    if (tensor.is_external) file_.locations.insert(tensor.external["location"]);
    // The system maps a file's neighbouring pages with each that is touched.
    const std::int64_t offset = message.data() - static_cast<const char*>(file_.bytes.data);
    if (message.size() > 1U << 16U)
      release_pages(part_of(file_.bytes, offset, std::ssize(message)));
    return tensor;
  }

  OnnxFile::Stored read_sparse(Text message) {
    OnnxFile::Stored tensor{.parts = std::vector<OnnxFile::Stored>(2)};
    for (ProtoField field(message); field.next();) {
      if (field.tag() == proto::sparse::values) tensor.parts[0] = read_tensor(field.text());
      if (field.tag() == proto::sparse::indices) tensor.parts[1] = read_tensor(field.text());
      if (field.tag() == proto::sparse::dims) field.append_to(tensor.shape);
    }
    tensor.name = tensor.parts[0].name;
    tensor.type = tensor.parts[0].type;
    return tensor;
  }

  OnnxFile::Attribute read_attribute(Text message, int depth) {
    namespace tag = proto::attribute;
    OnnxFile::Attribute attribute;
    for (ProtoField field(message); field.next();) {
      if (field.tag() == tag::name) attribute.name = field.text();
      if (field.tag() == tag::reference) attribute.reference = field.text();
      if (field.tag() == tag::type) attribute.type = static_cast<int>(field.integer());
      if (field.tag() == tag::i || field.tag() == tag::ints) field.append_to(attribute.integers);
      if (field.tag() == tag::f || field.tag() == tag::floats) field.append_to(attribute.reals);
      if (field.tag() == tag::s || field.tag() == tag::strings)
        attribute.texts.push_back(field.text());
      if (field.tag() == tag::t) attribute.tensor = read_tensor(field.text());
      if (field.tag() == tag::sparse) attribute.tensor = read_sparse(field.text());
      if (field.tag() == tag::g)
        attribute.graph = std::make_shared<OnnxFile::Graph>(read_graph(field.text(), depth + 1));
    }
    // Some writers leave out a value that is protobuf's default.
    if (attribute.type == proto::attribute_type::integer) attribute.integers.resize(1);
    if (attribute.type == proto::attribute_type::real) attribute.reals.resize(1);
    if (attribute.type == proto::attribute_type::string) attribute.texts.resize(1);
    return attribute;
  }

  OnnxFile::Node read_node(Text message, int depth) {
    namespace tag = proto::node;
    OnnxFile::Node node;
    for (ProtoField field(message); field.next();) {
      if (field.tag() == tag::input) node.inputs.push_back(field.text());
      if (field.tag() == tag::output) node.outputs.push_back(field.text());
      if (field.tag() == tag::name) node.name = field.text();
      if (field.tag() == tag::type) node.type = field.text();
      if (field.tag() == tag::domain) node.domain = domain_of(field.text());
      if (field.tag() == tag::overload) node.overload = field.text();
      if (field.tag() == tag::attribute)
        node.attributes.push_back(read_attribute(field.text(), depth));
      if (field.tag() == tag::metadata) read_pair(field.text(), node.metadata);
    }
    return node;
  }

  OnnxFile::Graph read_graph(Text message, int depth) {
    namespace tag = proto::graph;
    if (depth > OnnxFile::max_depth)
      fail("its graphs are nested over {} deep", OnnxFile::max_depth);
    OnnxFile::Graph graph;
    for (ProtoField field(message); field.next();) {
      if (field.tag() == tag::node) graph.nodes.push_back(read_node(field.text(), depth));
      if (field.tag() == tag::initializer) graph.initializers.push_back(read_tensor(field.text()));
      if (field.tag() == tag::sparse) graph.initializers.push_back(read_sparse(field.text()));
      if (field.tag() == tag::input) graph.inputs.push_back(read_port(field.text()));
      if (field.tag() == tag::output) graph.outputs.push_back(read_port(field.text()));
    }
    return graph;
  }

  void read_function(Text message) {
    namespace tag = proto::function;
    OnnxFile::Function function;
    Text domain;
    Text name;
    Text overload;
    for (ProtoField field(message); field.next();) {
      if (field.tag() == tag::domain) domain = domain_of(field.text());
      if (field.tag() == tag::name) name = field.text();
      if (field.tag() == tag::overload) overload = field.text();
      if (field.tag() == tag::input) function.body.inputs.push_back({field.text()});
      if (field.tag() == tag::output) function.body.outputs.push_back({field.text()});
      if (field.tag() == tag::node) function.body.nodes.push_back(read_node(field.text(), 1));
      if (field.tag() == tag::opset) read_opset(field.text(), function.opsets);
      if (field.tag() == tag::attribute)
        function.defaults.push_back(read_attribute(field.text(), 1));
    }
    file_.functions[{domain, name, overload}] = std::move(function);
  }

  OnnxFile& file_;
};

bool is_within(const Path& file, const Path& folder) {
  const Path relative = file.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

}  // namespace

Path OnnxFile::external_path(Text location) const {
  if (path.empty()) fail("it keeps data in {}, but has no folder", location);
  const Path folder = absolute(path).parent_path().lexically_normal();
  Path file = (folder / location).lexically_normal();
  // In Hugging Face's cache, both the model and its data are links into another folder.
  std::error_code ignored;
  const Path real = weakly_canonical(file, ignored);
  const bool stays = is_within(real, weakly_canonical(folder, ignored)) ||
                     is_within(real, weakly_canonical(path, ignored).parent_path());
  if (Path(location).is_absolute() || !is_within(file, folder) || !stays)
    fail("the location {} of its external data is outside its folder", location);
  return file;
}

OnnxFile parse_onnx(Buffer bytes, Path path) {
  OnnxFile file{std::move(bytes), std::move(path)};
  refuse_failed_download(text_of(file.bytes));
  about("it is cut short, or is not ONNX",
        [&] { OnnxParser(file).read_model(text_of(file.bytes)); });
  return file;
}

}  // namespace opweld
