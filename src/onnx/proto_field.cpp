#include "onnx/proto_field.hpp"

#include <protozero/pbf_reader.hpp>

#include "core/text.hpp"

namespace opweld {
namespace {

constexpr auto varint_type = static_cast<std::uint32_t>(protozero::pbf_wire_type::varint);
constexpr auto text_type = static_cast<std::uint32_t>(protozero::pbf_wire_type::length_delimited);

}  // namespace

bool ProtoField::next() try {
  protozero::pbf_reader reader(rest_.data(), rest_.size());
  if (!reader.next()) return false;
  tag_ = reader.tag();
  type_ = static_cast<std::uint32_t>(reader.wire_type());
  if (type_ == text_type) {
    const protozero::data_view view = reader.get_view();
    payload_ = {view.data(), view.size()};
  } else {
    payload_ = rest_.substr(rest_.size() - reader.length());
    reader.skip();
    payload_.remove_suffix(reader.length());
  }
  rest_.remove_prefix(rest_.size() - reader.length());
  return true;
} catch (const protozero::exception& error) {
  fail("damaged data: {}", error.what());
}

std::int64_t ProtoField::integer() const {
  if (type_ != varint_type) fail("damaged data: field {} is not an integer", tag_);
  const char* start = payload_.data();
  return static_cast<std::int64_t>(protozero::decode_varint(&start, start + payload_.size()));
}

std::string_view ProtoField::text() const {
  if (type_ != text_type) fail("damaged data: field {} is not text or a message", tag_);
  return payload_;
}

void ProtoField::append_to(std::vector<std::int64_t>& integers) const try {
  if (type_ != text_type) return integers.push_back(integer());
  const char* end = payload_.data() + payload_.size();
  for (const char* next = payload_.data(); next != end;)
    integers.push_back(static_cast<std::int64_t>(protozero::decode_varint(&next, end)));
} catch (const protozero::exception& error) {
  fail("damaged data: {}", error.what());
}

void ProtoField::append_to(std::vector<float>& reals) const {
  for (std::string_view bytes = numbers(); bytes.size() >= sizeof(float);
       bytes.remove_prefix(sizeof(float)))
    std::memcpy(&reals.emplace_back(), bytes.data(), sizeof(float));
}

std::string_view ProtoField::numbers() const {
  if (type_ == varint_type) fail("damaged data: field {} is not a float", tag_);
  return payload_;
}

}  // namespace opweld
