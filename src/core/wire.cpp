#include "core/wire.hpp"

#include <bit>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "core/text.hpp"

namespace opweld::wire {
namespace {

using protozero::pbf_wire_type;

constexpr int max_message_depth = 200;

bool holds(const Field& field, pbf_wire_type type) {
  return field.type == static_cast<std::uint32_t>(type);
}

void expect(const Field& field, pbf_wire_type type) {
  if (!holds(field, type)) fail("damaged data: field {} has the wrong type", field.tag);
}

}  // namespace

void put_integer(std::string& out, std::uint32_t tag, std::int64_t value) {
  protozero::pbf_writer(out).add_sint64(tag, value);
}

void put_real(std::string& out, std::uint32_t tag, double value) {
  protozero::pbf_writer(out).add_double(tag, value);
}

void put_bytes(std::string& out, std::uint32_t tag, std::string_view value) {
  protozero::pbf_writer(out).add_bytes(tag, value.data(), value.size());
}

std::int64_t Field::integer(std::int64_t min, std::int64_t max) const {
  expect(*this, pbf_wire_type::varint);
  if (number < min || number > max) fail("damaged data: {} is outside {}..{}", number, min, max);
  return number;
}

double Field::real() const {
  expect(*this, pbf_wire_type::fixed64);
  return std::bit_cast<double>(number);
}

std::string_view Field::bytes() const {
  expect(*this, pbf_wire_type::length_delimited);
  return text;
}

Field take_field(std::string_view& message, int depth) try {
  if (depth > max_message_depth) fail("damaged data: it is nested over {} deep", max_message_depth);
  protozero::pbf_reader reader(message.data(), message.size());
  reader.next();
  Field field{.tag = reader.tag(), .type = static_cast<std::uint32_t>(reader.wire_type())};
  if (holds(field, pbf_wire_type::varint)) {
    field.number = reader.get_sint64();
  } else if (holds(field, pbf_wire_type::fixed64)) {
    field.number = reader.get_sfixed64();
  } else if (holds(field, pbf_wire_type::length_delimited)) {
    const protozero::data_view view = reader.get_view();
    field.text = {view.data(), view.size()};
  } else {
    reader.skip();
  }
  message.remove_prefix(message.size() - reader.length());
  return field;
} catch (const protozero::exception& error) {
  fail("damaged data: {}", error.what());
}

Dim get_dim(const Field& field) {
  return holds(field, pbf_wire_type::varint) ? Dim(field.number) : Dim::deserialize(field.bytes());
}

}  // namespace opweld::wire
