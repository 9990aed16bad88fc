#include "engine/engine_file.hpp"

#include <array>
#include <cstring>

#include "core/digest.hpp"
#include "core/integer.hpp"
#include "core/memory.hpp"
#include "io/contents.hpp"

namespace opweld {
namespace {

constexpr std::string_view magic = "OPWELDEN";

struct Header {
  std::array<char, 8> magic;
  std::int64_t format;
  std::int64_t plan_bytes;
};

constexpr std::int64_t header_bytes = sizeof(Header);

Header read_header(const Buffer& content) {
  refuse_failed_download(text_of(content));
  if (!is_engine_file(text_of(content))) fail("it is not an engine file");
  if (content.bytes < header_bytes) fail("it is cut short");
  Header header{};
  std::memcpy(&header, content.data, sizeof header);
  if (header.format != engine_format) {
    fail("it is damaged or newer than this opweld: its format is {}, not {}", header.format,
         engine_format);
  }
  return header;
}

}  // namespace

bool is_engine_file(std::string_view bytes) { return bytes.starts_with(magic); }

void write_engine(const BuiltPlan& built, const Sink& sink) {
  const std::string plan = wire::encode(built.plan);
  Header header{{}, engine_format, std::ssize(plan)};
  magic.copy(header.magic.data(), magic.size());
  std::int64_t written = 0;
  const auto write = [&](std::string_view bytes) {
    sink(bytes);
    written += std::ssize(bytes);
  };
  const auto pad_to = [&](std::int64_t offset) { write(std::string(offset - written, '\0')); };
  write(bytes_of(header));
  write(plan);
  const std::int64_t start = round_up(written, buffer_alignment);
  for (const auto& [region, make] : built.constants) {
    if (built.plan.offsets[region] < 0) continue;
    pad_to(start + built.plan.offsets[region]);
    write(text_of(make()));
  }
  pad_to(start + built.plan.constant_bytes);
}

EngineFile read_engine(Buffer content) {
  const Header header = read_header(content);
  if (header.plan_bytes < 0 || header.plan_bytes > content.bytes - header_bytes) {
    fail("it is cut short");
  }
  Plan plan = wire::decode<Plan>(text_of(content).substr(header_bytes, header.plan_bytes));
  const std::int64_t start = round_up(header_bytes + header.plan_bytes, buffer_alignment);
  if (start > content.bytes || plan.constant_bytes != content.bytes - start) {
    fail("it is cut short");
  }
  Buffer constants = part_of(content, start, plan.constant_bytes);
  return {std::move(content), std::move(plan), std::move(constants)};
}

EngineFile read_engine_file(const Path& path) {
  const Buffer file = map_file(path);
  return about(path, [&] {
    read_header(file);
    return read_engine(unseal(file));
  });
}

}  // namespace opweld
