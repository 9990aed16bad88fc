#include "opweld/attribute.hpp"

#include "core/convert.hpp"
#include "core/text.hpp"
#include "operator/schema.hpp"

namespace opweld {
namespace {

using Kind = Attribute::Kind;

template <class T>
T element(const Attribute& attribute, std::size_t index) {
  T value{};
  char* source = const_cast<char*>(&attribute.data[index * size_of(attribute.dtype)]);
  convert_run({&value, dtype_of<T>()}, {source, attribute.dtype}, 1);
  return value;
}

std::size_t element_count(const Attribute& attribute) {
  return attribute.data.size() / size_of(attribute.dtype);
}

// Integers must stay exact. Floats may round, but not overflow.
bool survives(const Attribute& before, const Attribute& after, std::size_t index) {
  const auto old_value = element<double>(before, index);
  const auto new_value = element<double>(after, index);
  if (is_float(after.dtype)) return std::isfinite(new_value) || !std::isfinite(old_value);
  return old_value == new_value &&
         element<std::int64_t>(before, index) == element<std::int64_t>(after, index);
}

}  // namespace

std::string type_name(const Attribute& attribute) {
  if (attribute.kind == Kind::array) return formatted("{}[]", attribute.dtype);
  if (attribute.kind != Kind::scalar) return attribute.kind == Kind::string ? "string" : "bytes";
  return attribute.dtype == boolean ? "bool" : is_float(attribute.dtype) ? "float" : "int";
}

std::int64_t bits_of(const Attribute& scalar) {
  std::int64_t bits = 0;
  scalar.data.copy(reinterpret_cast<char*>(&bits), sizeof bits);
  return bits;
}

Attribute Attribute::converted(Kind to_kind, DType to_dtype) const {
  if (kind == Kind::scalar && element_count(*this) != 1) fail("it has no value");
  if (data.size() % size_of(dtype) != 0) {
    fail("its {} bytes are no array of {}", data.size(), dtype);
  }
  if (kind == to_kind && dtype == to_dtype) return *this;
  Attribute result;
  result.kind = to_kind;
  result.dtype = to_dtype;
  const bool kind_fits = kind == to_kind || (kind == Kind::scalar && to_kind == Kind::array);
  if (!kind_fits || (is_float(dtype) && !is_float(to_dtype) && !data.empty())) {
    fail("it must be of type {}, but is the {} {}", type_name(result), type_name(*this), *this);
  }
  const std::size_t count = element_count(*this);
  result.data.resize(count * size_of(to_dtype));
  convert_run({result.data.data(), to_dtype}, {const_cast<char*>(data.data()), dtype},
              static_cast<std::int64_t>(count));
  for (std::size_t i = 0; i < count; ++i) {
    if (!survives(*this, result, i)) fail("{} does not fit {}", *this, to_dtype);
  }
  return result;
}

std::string to_string(const Attribute& attribute) {
  if (attribute.kind == Kind::string) return '"' + attribute.data + '"';
  if (attribute.kind == Kind::bytes) return formatted("<{} bytes>", attribute.data.size());
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < element_count(attribute); ++i) {
    parts.push_back(attribute.dtype == boolean ? formatted("{}", element<bool>(attribute, i))
                    : is_float(attribute.dtype)
                        ? formatted("{}", element<double>(attribute, i))
                        : formatted("{}", element<std::int64_t>(attribute, i)));
  }
  return attribute.kind == Kind::scalar ? join(parts) : "[" + join(parts, ",") + "]";
}

}  // namespace opweld
