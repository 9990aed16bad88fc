#include "bundle/kernel.hpp"

#include "core/text.hpp"

namespace opweld {

std::string to_string(const Parameter& parameter) {
  if (parameter.kind == Parameter::Kind::opaque) return formatted("{} bytes", parameter.size);
  const std::string type = parameter.dtype ? to_string(*parameter.dtype) : "void";
  return parameter.kind == Parameter::Kind::pointer ? type + "*" : type;
}

Parameter parse_parameter(std::string_view text) {
  if (text == "void*") return {sizeof(void*), Parameter::Kind::pointer};
  if (text.ends_with('*')) {
    return {sizeof(void*), Parameter::Kind::pointer, parse_dtype(text.substr(0, text.size() - 1))};
  }
  if (text.ends_with(" bytes")) {
    const std::int64_t size = parse_integer(text.substr(0, text.find(' '))).value_or(0);
    if (size < 1 || size > 32764) fail("{} is not the size of a kernel parameter", text);
    return {static_cast<int>(size)};
  }
  const DType dtype = parse_dtype(text);
  return {static_cast<int>(size_of(dtype)), Parameter::Kind::number, dtype};
}

}  // namespace opweld
