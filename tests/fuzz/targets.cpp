#include "fuzz/targets.hpp"

#include "bundle/producer/inspect.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "engine/loaded_engine.hpp"
#include "io/contents.hpp"
#include "onnx/import/import.hpp"
#include "onnx/model.hpp"
#include "operator/formats.hpp"

namespace opweld::test {
namespace {

// A tensor with strides of 0 can have any number of elements.
void read_through(const Tensor& tensor) {
  if (tensor.view().size() < 1 << 16) tensor.converted(f64);
}

void read_through(const Weights& weights) {
  for (const auto& [name, tensor] : weights.tensors) read_through(tensor);
}

// The checksum is passed over, or no mutation would get further.
void engine(const Buffer& bytes) {
  const EngineFile file = read_engine(bytes);
  key_of(file.recipe);
  specs_of(file.plan, file.plan.inputs);
  specs_of(file.plan, file.plan.outputs);
  describe_steps(file.plan);
  for (const GraphData::Value& value :
       restore_graph(file.recipe.graph(), {}, file.weights).values) {
    if (value.is_constant()) read_through(value.parts[0]);
  }
}

// The first letter picks a notation.
void notation(const Buffer& bytes) {
  const std::string_view all = text_of(bytes);
  const std::string text(all.substr(all.empty() ? 0 : 1));
  switch (all.empty() ? 0 : all[0]) {
    case 'r': parse_shape_range(text); break;
    case 'd': parse_device(text); break;
    case 'p': parse_parameter(text); break;
    case 't': expand_types(text, 3); break;
    case 'l': expand_layouts(text, 3); break;
    case 'j': json_text(parse_json_object(with_non_finite_quoted(text))); break;
    default: fail("{}", suggestion(text, {"a name"}));
  }
}

void bundle(const Buffer& bytes) {
  const Members members = unpack_members(text_of(bytes));
  inspect_bundle(members);
  Bundle(members).find("scale<f32>", 90, 13000);
}

}  // namespace

const std::map<std::string, void (*)(const Buffer&)>& parsers() {
  static const std::map<std::string, void (*)(const Buffer&)> all{
      {"bundle", bundle},
      {"checkpoint", [](const Buffer& bytes) { read_through(parse_checkpoint(bytes)); }},
      {"elf", [](const Buffer& bytes) { inspect_elf(text_of(bytes), "a"); }},
      {"engine", engine},
      {"notation", notation},
      {"npy", [](const Buffer& bytes) { read_through(parse_npy(bytes)); }},
      {"onnx", [](const Buffer& bytes) { import_onnx(parse_onnx(bytes), {}); }},
      {"safetensors", [](const Buffer& bytes) { read_through(parse_safetensors(bytes)); }},
  };
  return all;
}

Buffer buffer_of(std::string_view bytes) {
  const auto copy = std::make_shared<std::vector<char>>(bytes.begin(), bytes.end());
  return {copy->data(), std::ssize(bytes), Device::cpu(), copy};
}

}  // namespace opweld::test
