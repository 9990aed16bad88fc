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

void Encoder::put_integer(std::uint32_t tag, std::int64_t value) {
  protozero::pbf_writer(out_).add_sint64(tag, value);
}

void Encoder::put_real(std::uint32_t tag, double value) {
  protozero::pbf_writer(out_).add_double(tag, value);
}

void Encoder::put_bytes(std::uint32_t tag, std::string_view value) {
  protozero::pbf_writer(out_).add_bytes(tag, value.data(), value.size());
}

void Encoder::put_dim(std::uint32_t tag, const Dim& dim) {
  if (dim.is_constant()) return put_integer(tag, dim.value());
  std::string& bytes = dims_[dim];
  if (bytes.empty()) bytes = dim.serialize();
  put_bytes(tag, bytes);
}

// protozero's own nesting would leave an empty message out, even from a list.
std::size_t Encoder::open_message(std::uint32_t tag) {
  put_bytes(tag, "");
  return out_.size();
}

void Encoder::close_message(std::size_t start) {
  std::string length;
  protozero::add_varint_to_buffer(&length, out_.size() - start);
  out_.replace(start - 1, 1, length);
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

Dim Decoder::get_dim(const Field& field) {
  if (holds(field, pbf_wire_type::varint)) return field.number;
  const auto [known, is_new] = dims_.try_emplace(field.bytes());
  if (is_new) known->second = Dim::deserialize(field.bytes());
  return known->second;
}

}  // namespace opweld::wire
