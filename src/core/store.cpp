#include "core/store.hpp"

#include <cstdlib>

#include "core/digest.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

// Anything smaller is made again sooner than the disk would confirm it.
constexpr std::size_t durable_bytes = 1U << 20U;

}  // namespace

void write_sealed(const Sink& sink, const std::function<void(const Sink&)>& produce) {
  Hasher hasher;
  produce([&](std::string_view bytes) {
    hasher.append(bytes);
    sink(bytes);
  });
  sink(hasher.digest());
}

Buffer unseal(const Buffer& sealed) {
  const std::int64_t bytes = sealed.bytes - std::int64_t{digest_length};
  const std::string_view all = text_of(sealed);
  if (bytes < 0 || digest_of(all.substr(0, bytes)) != all.substr(bytes)) {
    fail("it is damaged or cut short: its checksum does not match");
  }
  return part_of(sealed, 0, bytes);
}

Path Store::default_folder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return Path(value != nullptr ? value : "");
  };
  if (Path folder = variable("OPWELD_CACHE_DIR"); !folder.empty()) return folder;
  if (const Path folder = variable("XDG_CACHE_HOME"); !folder.empty()) return folder / "opweld";
  if (const Path home = variable("HOME"); !home.empty()) return home / ".cache/opweld";
  return {};
}

std::optional<Buffer> Store::find(std::string_view kind, std::string_view key) const {
  const Path path = folder_ / kind / key;
  std::error_code ignored;
  if (folder_.empty() || !std::filesystem::exists(path, ignored)) return std::nullopt;
  try {
    return unseal(map_file(path));
  } catch (const Error& error) {
    warn(formatted("ignoring the cache entry {}: {}", path, error.what()));
    return std::nullopt;
  }
}

bool Store::put(std::string_view kind, std::string_view key,
                const std::function<void(const Sink&)>& produce) const try {
  if (folder_.empty()) fail("neither OPWELD_CACHE_DIR nor HOME is set");
  std::error_code ignored;
  std::filesystem::create_directories(folder_ / kind, ignored);
  NewFile file(folder_ / kind / key);
  std::size_t total = 0;
  const Sink sink = [&](std::string_view bytes) {
    file.write(bytes);
    total += bytes.size();
  };
  write_sealed(sink, produce);
  file.commit(total >= durable_bytes);
  return true;
} catch (const Error& error) {
  if (!warned_.exchange(true)) warn(formatted("going on without the cache: {}", error.what()));
  return false;
}

std::string Store::remember(std::string_view kind, std::string_view key,
                            const std::function<std::string()>& make) const {
  if (const auto entry = find(kind, key)) return std::string(text_of(*entry));
  std::string content = make();
  put(kind, key, [&](const Sink& sink) { sink(content); });
  return content;
}

}  // namespace opweld
