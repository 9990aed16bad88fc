#include "tools/packs/inspect_path.hpp"

#include <algorithm>
#include <set>

#include "bundle/elf.hpp"
#include "core/text.hpp"
#include "io/storages.hpp"

namespace opweld {
namespace {

bool is_image(const Path& path) {
  return path.extension() == ".cubin" || path.extension() == ".ptx";
}

// Other tools write files called manifest.json too.
bool is_our_manifest(std::string_view text) {
  return text.find("\"opweld\"") != std::string_view::npos;
}

std::optional<Inspection> inspect_file(std::string_view bytes, const Path& path) {
  const std::string extension = path.extension();
  if (extension != ".bundle" && extension != ".cubin" && !Elf::is_elf(bytes)) return std::nullopt;
  try {
    return extension == ".bundle" ? inspect_bundle(unpack_members(bytes))
                                  : inspect_elf(bytes, path.filename());
  } catch (const Error& error) {
    const std::string kind = extension == ".bundle"  ? "bundle"
                             : extension == ".cubin" ? "cubin"
                                                     : "pack";
    return Inspection{kind, {}, {}, {{Problem::Kind::corrupt, path.filename(), error.what()}}};
  }
}

std::map<std::string, Inspection> inspect_folder(const Path& folder) {
  Members members;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const Path name = entry.path().filename();
    if ((is_image(name) || name == manifest_name) && entry.is_regular_file(ignored)) {
      members[name] = read_file(entry.path());
    }
  }
  if (members.empty()) return {};
  return {{"", inspect_bundle(members)}};
}

std::map<std::string, Inspection> inspect_wheel(const Zip& zip) {
  std::set<Path> names;
  for (const Zip::Member& member : zip.members()) {
    check_member_path(member.name);
    if (!names.insert(Path(member.name).lexically_normal()).second) {
      fail("it has the duplicate member {}", member.name);
    }
  }
  std::map<std::string, Inspection> items;
  std::map<Path, Members> folders;
  for (const Zip::Member& member : zip.members()) {
    const Path name = member.name;
    const bool is_library =
        name.extension() == ".so" || name.filename().native().find(".so.") != std::string::npos;
    const bool in_bundle = is_image(name) || name.filename() == manifest_name;
    if (!in_bundle && !is_library && name.extension() != ".bundle") continue;
    try {
      std::string bytes = zip.read(member);
      if (in_bundle) {
        folders[name.parent_path()][name.filename()] = std::move(bytes);
      } else if (const std::optional<Inspection> item = inspect_file(bytes, name)) {
        items[name] = *item;
      }
    } catch (const Error& error) {
      items[name] = {"member", {}, {}, {{Problem::Kind::corrupt, name, error.what()}}};
    }
  }
  for (const auto& [folder, members] : folders) {
    if (members.contains(manifest_name) && is_our_manifest(members.at(manifest_name))) {
      items[folder / ""] = inspect_bundle(members);
      continue;
    }
    for (const auto& [name, bytes] : members) {
      if (const std::optional<Inspection> item = inspect_file(bytes, name)) {
        items[folder / name] = *item;
      }
    }
  }
  if (items.empty()) fail("it holds no pack, bundle or cubin");
  return items;
}

}  // namespace

std::map<std::string, Inspection> inspect_code(const Path& path) {
  if (std::error_code ignored; is_directory(path, ignored)) return inspect_folder(path);
  if (path.filename() == manifest_name) return inspect_folder(absolute(path).parent_path());
  if (path.extension() == ".npz") return {};
  const Buffer file = map_file(path);
  if (is_zip(text_of(file)) || path.extension() == ".whl") {
    return about(path, [&] {
      const Zip zip(file);
      return find_checkpoint(zip) ? std::map<std::string, Inspection>() : inspect_wheel(zip);
    });
  }
  if (const std::optional<Inspection> item = inspect_file(text_of(file), path)) {
    return {{"", *item}};
  }
  if (Elf::is_elf(text_of(file))) fail("{} is an ELF file, but neither a cubin nor a pack", path);
  return {};
}

}  // namespace opweld
