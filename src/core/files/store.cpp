#include "core/files/store.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/digest.hpp"
#include "core/files/new_file.hpp"
#include "core/interruption.hpp"
#include "core/progress.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

constexpr std::array<std::string_view, 3> kind_names{"engines", "kernels", "timings"};
constexpr double default_max_bytes = 10e9;
// How much of a large entry is in memory at once while it is checked.
constexpr std::int64_t resident_bytes = 32 << 20;
constexpr std::string_view entry_extension = ".opweld";
constexpr std::string_view lock_extension = ".opweld-lock";

// Trouble with the store's own file, as opposed to trouble in making its content.
struct Unwritable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class Write>
auto on_disk(const Write& write) try {
  return write();
} catch (const Error& error) {
  throw Unwritable(error.what());
}

bool has_form(const Path& path, std::string_view extension) {
  return path.extension() == extension && is_digest(path.stem().native());
}

void for_each_file(const Path& folder, const std::function<void(Store::Kind, const Path&)>& visit) {
  for (std::size_t kind = 0; kind < kind_names.size() && !folder.empty(); ++kind) {
    std::error_code error;
    for (std::filesystem::directory_iterator file(folder / kind_names[kind], error), end;
         !error && file != end; file.increment(error)) {
      visit(static_cast<Store::Kind>(kind), file->path());
    }
  }
}

std::optional<Store::Entry> entry_at(Store::Kind kind, const Path& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  const auto used = std::chrono::sys_seconds(std::chrono::seconds(status.st_mtim.tv_sec)) +
                    std::chrono::nanoseconds(status.st_mtim.tv_nsec);
  return Store::Entry{kind, path.stem(), path, status.st_size, used};
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Path users_cache() {
  if (const Path folder = variable("XDG_CACHE_HOME"); !folder.empty()) return folder / "opweld";
  if (const Path home = variable("HOME"); !home.empty()) return home / ".cache/opweld";
  return {};
}

double size_limit() {
  const std::string text = variable("OPWELD_CACHE_SIZE");
  const std::optional<double> bytes = text.empty() ? default_max_bytes : parse_bytes(text);
  if (!bytes) fail("OPWELD_CACHE_SIZE is {}; it must be a size, as 10GB or 500MiB", text);
  return *bytes;
}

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
  Hasher hasher;
  for (std::int64_t at = 0; at < bytes; at += resident_bytes) {
    check_interruption();
    const Buffer piece = part_of(sealed, at, std::min(resident_bytes, bytes - at));
    hasher.append(text_of(piece));
    if (bytes > resident_bytes) release_pages(piece);
  }
  if (bytes < 0 || hasher.digest() != all.substr(bytes)) {
    fail("it is damaged or cut short: its checksum does not match");
  }
  return part_of(sealed, 0, bytes);
}

Store::Store() : Store(variable("OPWELD_CACHE_DIR")) {
  is_private_ = folder_.empty();
  if (is_private_) folder_ = users_cache();
}

Store::Store(Path folder) : folder_(std::move(folder)), max_bytes_(size_limit()) {}

std::string to_string(Store::Kind kind) {
  return std::string(kind_names.at(static_cast<std::size_t>(kind)));
}

Path Store::path_of(Kind kind, std::string_view key, std::string_view extension) const {
  ensure(is_digest(key), "a key is a digest");
  return folder_.empty() ? Path() : folder_ / to_string(kind) / formatted("{}{}", key, extension);
}

// Engines hold weights, whose own files may be private.
void Store::make_folder(Kind kind) const {
  if (folder_.empty()) return;
  std::error_code ignored;
  create_directories(folder_, ignored);
  if (is_private_) permissions(folder_, std::filesystem::perms::owner_all, ignored);
  create_directory(folder_ / to_string(kind), ignored);
}

bool Store::is_outdated(const Path& entry) const {
  const std::lock_guard lock(mutex_);
  return fresh_ && !fresh_->contains(entry);
}

std::optional<Buffer> Store::read(Kind kind, std::string_view key) const {
  const Path path = path_of(kind, key, entry_extension);
  // Another process may add or remove the entry at any moment.
  if (std::error_code ignored; is_outdated(path) || !exists(path, ignored)) return std::nullopt;
  try {
    Buffer content = unseal(map_file(path));
    // Its time of modification is its last use. A read-only cache keeps none.
    ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    return content;
  } catch (const Error&) {
    if (std::error_code ignored; exists(path, ignored)) throw;
    return std::nullopt;
  }
}

std::optional<Buffer> Store::find(Kind kind, std::string_view key) const try {
  return read(kind, key);
} catch (const Error& error) {
  report_damage(kind, key, error);
  return std::nullopt;
}

void Store::report_damage(Kind kind, std::string_view key, const Error& error) const {
  warn(formatted("ignoring the cache entry {}: {}", path_of(kind, key, entry_extension),
                 error.what()));
}

bool Store::put(Kind kind, std::string_view key,
                const std::function<void(const Sink&)>& produce) const try {
  if (folder_.empty()) throw Unwritable("neither OPWELD_CACHE_DIR nor HOME is set");
  const Path path = path_of(kind, key, entry_extension);
  make_folder(kind);
  NewFile file = on_disk([&] { return NewFile(path, NewFile::Inputs::replace); });
  write_sealed([&](std::string_view bytes) { on_disk([&] { file.write(bytes); }); }, produce);
  on_disk([&] { file.commit(); });
  if (const std::lock_guard lock(mutex_); fresh_) fresh_->insert(path);
  evict_for(path);
  return true;
} catch (const Unwritable& error) {
  if (!warned_.exchange(true)) warn(formatted("going on without the cache: {}", error.what()));
  return false;
}

std::string Store::remember(Kind kind, std::string_view key,
                            const std::function<std::string()>& make) const {
  if (const auto entry = find(kind, key)) return std::string(text_of(*entry));
  std::string content = make();
  put(kind, key, [&](const Sink& sink) { sink(content); });
  return content;
}

FileLock Store::lock(Kind kind, std::string_view key) const {
  const Path path = path_of(kind, key, lock_extension);
  make_folder(kind);
  Progress progress;
  return {path, [&] { progress.show("waiting for the same build in another process"); }};
}

std::vector<Store::Entry> Store::list() const {
  std::vector<Entry> entries;
  for_each_file(folder_, [&](Kind kind, const Path& path) {
    if (!has_form(path, entry_extension)) return;
    if (std::optional<Entry> entry = entry_at(kind, path)) entries.push_back(std::move(*entry));
  });
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::tie(b.last_use, a.key) < std::tie(a.last_use, b.key);
  });
  return entries;
}

bool Store::is_busy(const Entry& entry) const {
  const std::optional<Entry> now = entry_at(entry.kind, entry.path);
  std::error_code ignored;
  return (now && now->last_use != entry.last_use) ||
         exists(path_of(entry.kind, entry.key, lock_extension), ignored);
}

std::vector<Store::Entry> Store::beyond_limits(double max_bytes, double days) const {
  using Days = std::chrono::duration<double, std::chrono::days::period>;
  const auto now = std::chrono::system_clock::now();
  const std::vector<Entry> entries = list();
  double bytes = 0;
  for (const Entry& entry : entries) bytes += static_cast<double>(entry.bytes);
  std::vector<Entry> doomed;
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    if (bytes <= max_bytes && Days(now - entry->last_use).count() < days) break;
    if (is_busy(*entry)) continue;
    bytes -= static_cast<double>(entry->bytes);
    doomed.push_back(*entry);
  }
  std::reverse(doomed.begin(), doomed.end());
  return doomed;
}

// Listing the store takes far longer than storing a timing. So a process does it for its first
// entry, for each engine, and whenever its other entries come to a hundredth of the limit.
void Store::evict_for(const Path& newest) const {
  static std::atomic<double> unlisted_bytes = HUGE_VAL;
  std::error_code ignored;
  const bool is_engine = newest.parent_path().filename() == to_string(Kind::engines);
  unlisted_bytes += static_cast<double>(file_size(newest, ignored));
  if (!is_engine && unlisted_bytes < max_bytes_ / 100) return;
  unlisted_bytes = 0;
  for (const Entry& entry : beyond_limits(max_bytes_)) {
    if (entry.path != newest) remove(entry.path, ignored);
  }
}

void Store::sweep() const {
  for_each_file(folder_, [](Kind, const Path& path) {
    if (has_form(path, lock_extension) || NewFile::is_temporary(path.filename().native())) {
      remove_if_abandoned(path);
    }
  });
}

}  // namespace opweld
