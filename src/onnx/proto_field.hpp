// Walking the fields of a protobuf message.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace opweld {

/// Every call throws an Error for damaged bytes, or if the field holds something else.
class ProtoField {
 public:
  explicit ProtoField(std::string_view message) : rest_(message) {}

  /// Moves to the next field, if there is one.
  bool next();

  std::uint32_t tag() const { return tag_; }
  std::int64_t integer() const;
  std::string_view text() const;

  /// Takes one element of a repeated field, or all that are packed in it.
  void append_to(std::vector<std::int64_t>& integers) const;
  void append_to(std::vector<float>& reals) const;
  /// The bytes of one fixed-size number, or of all that are packed.
  std::string_view numbers() const;

 private:
  std::string_view rest_;
  std::uint32_t tag_ = 0;
  std::uint32_t type_ = 0;
  std::string_view payload_;
};

}  // namespace opweld
