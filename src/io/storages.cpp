// The zip form has FOLDER/data.pkl, and FOLDER/data/KEY for each storage. The legacy form has five
// pickles (a magic number, a version, the machine, the content and a list of keys), and then for
// each key a count of elements and the elements, always little-endian.
#include "io/storages.hpp"

#include <array>
#include <cstring>

#include "core/integer.hpp"
#include "io/contents.hpp"

namespace opweld {
namespace {

using Kind = Pickled::Kind;

// A persistent object is ("storage", class, key, device, count), and in the legacy form may go on
// with (key, offset, count) for a part of that storage.
constexpr std::size_t class_position = 1;
constexpr std::size_t key_position = 2;
constexpr std::size_t part_position = 5;

constexpr std::array<std::pair<std::string_view, DType>, 11> storage_classes{{
    {"torch.BoolStorage", boolean},
    {"torch.CharStorage", i8},
    {"torch.ShortStorage", i16},
    {"torch.IntStorage", i32},
    {"torch.LongStorage", i64},
    {"torch.ByteStorage", u8},
    {"torch.HalfStorage", f16},
    {"torch.BFloat16Storage", bf16},
    {"torch.FloatStorage", f32},
    {"torch.DoubleStorage", f64},
    {"torch.storage.UntypedStorage", u8},
}};

bool is_legacy(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, 32);
  return start.find("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") != std::string_view::npos ||
         start.starts_with("L11954703");
}

bool is_tar(std::string_view bytes) {
  return bytes.size() > 262 && bytes.substr(257, 5) == "ustar" && bytes[8] != '{';
}

}  // namespace

bool is_checkpoint(std::string_view bytes) {
  // The length that starts a safetensors file can look like the start of a pickle.
  const bool is_pickle = bytes.size() > 8 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5 &&
                         bytes[2] != 0 && bytes[8] != '{';
  return is_zip(bytes) || is_legacy(bytes) || is_tar(bytes) || is_pickle;
}

std::optional<std::string> find_checkpoint(const Zip& zip) {
  for (const Zip::Member& member : zip.members()) {
    const std::string folder = member.name.substr(0, member.name.find('/') + 1);
    if (member.name == folder + "data.pkl") return folder;
  }
  return std::nullopt;
}

std::optional<DType> storage_type(std::string_view name) {
  // Old versions named a GPU's storage apart.
  constexpr std::string_view on_gpu = "torch.cuda.";
  const std::string plain = name.starts_with(on_gpu)
                                ? formatted("torch.{}", name.substr(on_gpu.size()))
                                : std::string(name);
  for (const auto& [known, dtype] : storage_classes) {
    if (plain == known) return dtype;
  }
  return std::nullopt;
}

const Pickled& argument_of(const Pickled& call, std::size_t position, Kind kind) {
  if (position >= call.items.size() || call.items[position]->kind != kind) {
    fail("it is damaged: argument {} of {} is missing or of the wrong sort", position + 1,
         call.kind == Kind::call ? call.text : "a storage");
  }
  return *call.items[position];
}

Storages::Storages(Buffer file) : file_(std::move(file)) {
  const std::string_view bytes = text_of(file_);
  if (is_zip(bytes)) {
    read_zip();
  } else if (is_legacy(bytes)) {
    read_legacy();
  } else if (is_tar(bytes)) {
    fail(
        "it is a tar archive; unpack it, or if PyTorch 0.1 wrote it, load and save it there again");
  } else {
    fail("it is cut short, or is a pickle that torch.save did not write");
  }
}

void Storages::read_zip() {
  const std::optional<std::string> folder = find_checkpoint(zip_.emplace(file_));
  if (!folder) fail("it is a zip archive, but not a PyTorch checkpoint: it has no data.pkl");
  for (const Zip::Member& member : zip_->members()) {
    if (member.name.starts_with(*folder)) members_[member.name.substr(folder->size())] = member;
  }
  if (members_.contains("constants.pkl")) {
    fail("it is TorchScript, which is code; save the module's state_dict() instead");
  }
  is_big_endian_ =
      members_.contains("byteorder") && text_of(zip_->view(members_["byteorder"])) == "big";
  pickle_bytes_ = zip_->view(members_["data.pkl"]);
  std::string_view bytes = text_of(pickle_bytes_);
  pickle_.emplace(bytes);
}

void Storages::read_legacy() {
  rest_ = text_of(file_);
  for (int i = 0; i < 4; ++i) pickle_.emplace(rest_);
}

// This waits until a storage is needed, so that a pickle that holds code is refused for its code,
// not for its layout.
void Storages::locate_legacy() {
  std::map<std::string_view, DType> types;
  for (const Pickled& id : pickle_->objects()) {
    if (id.kind != Kind::persistent) continue;
    types.emplace(argument_of(id, key_position, Kind::text).text, type_of(id));
  }
  const Pickle keys(rest_);
  const auto take = [&](std::int64_t bytes) {
    if (bytes < 0 || bytes > std::ssize(rest_)) {
      fail("it is cut short: a storage ends outside it; download it again");
    }
    rest_.remove_prefix(bytes);
    return part_of(file_, file_.bytes - std::ssize(rest_) - bytes, bytes);
  };
  for (const Pickled* key : keys.root().items) {
    if (!types.contains(key->text)) fail("it is damaged: it lists a storage that it does not use");
    std::int64_t count = 0;
    std::memcpy(&count, take(sizeof count).data, sizeof count);
    found_[std::string(key->text)] = take(checked_multiply(count, size_of(types[key->text])));
  }
}

DType Storages::type_of(const Pickled& id) {
  const std::string_view name = argument_of(id, class_position, Kind::global).text;
  if (const std::optional<DType> dtype = storage_type(name)) return *dtype;
  fail("it is damaged: {} is not a class of storage", name);
}

Buffer Storages::find(const Pickled& id, DType dtype) {
  const std::string key(argument_of(id, key_position, Kind::text).text);
  if (!zip_ && found_.empty()) locate_legacy();
  if (const auto member = members_.find("data/" + key);
      member != members_.end() && !found_.contains(key)) {
    const Buffer stored = zip_->view(member->second);
    found_[key] = is_big_endian_ ? with_bytes_swapped(stored, size_of(dtype)) : stored;
  }
  if (!found_.contains(key)) fail("it is damaged: its storage {} is missing", key.substr(0, 40));
  const Buffer& whole = found_[key];
  if (id.items.size() <= part_position || id.items[part_position]->items.empty()) return whole;
  const std::int64_t start = checked_multiply(
      argument_of(*id.items[part_position], 1, Kind::integer).integer, size_of(dtype));
  if (start < 0 || start > whole.bytes) fail("it is damaged: a part is outside its storage");
  return part_of(whole, start, whole.bytes - start);
}

}  // namespace opweld
