#include "bundle/bundle.hpp"

#include <algorithm>
#include <set>

#include "core/digest.hpp"
#include "core/text.hpp"
#include "core/wire.hpp"
#include "device/nvrtc.hpp"

namespace opweld {
namespace {

struct Member {
  std::string path;
  std::string bytes;
  static auto fields(auto& m) { return std::tie(m.path, m.bytes); }
};

const KernelFacts* kernel_in(const Manifest::Entry& image, const std::string& entry) {
  for (const KernelFacts& kernel : image.kernels) {
    if (kernel.entry == entry) return &kernel;
  }
  return nullptr;
}

}  // namespace

void check_member_path(std::string_view path) {
  std::string plain(path);
  std::replace(plain.begin(), plain.end(), '\\', '/');
  const std::vector<std::string> parts = split(plain, '/');
  if (plain.empty() || plain.starts_with('/')) fail("the member path '{}' is absolute", path);
  if (plain.size() > 1 && plain[1] == ':') fail("the member path '{}' has a drive letter", path);
  if (std::count(parts.begin(), parts.end(), "..") > 0) {
    fail("the member path '{}' leaves its folder through '..'", path);
  }
}

std::string pack_members(const Members& members) {
  wire::List<Member> list;
  for (const auto& [path, bytes] : members) list.items.push_back({path, bytes});
  return wire::encode(list);
}

Members unpack_members(std::string_view bytes) {
  Members members;
  for (Member& member : wire::decode<wire::List<Member>>(bytes).items) {
    check_member_path(member.path);
    if (!members.emplace(member.path, std::move(member.bytes)).second) {
      fail("it has the duplicate member {}", member.path);
    }
  }
  return members;
}

std::string bundle_entry(const std::string& entry, const std::string& source) {
  return source.empty() ? entry : entry + "@" + digest_of(source);
}

Bundle::Bundle(Members members) : members_(std::move(members)) {
  if (members_.empty()) return;
  if (!members_.contains(manifest_name)) fail("its bundle is missing {}", manifest_name);
  manifest_ = Manifest::parse(members_[manifest_name]);
  for (const Manifest::Entry& image : manifest_.images) {
    if (!members_.contains(image.file)) fail("its bundle is missing {}", image.file);
  }
}

bool Bundle::contains(const std::string& entry) const {
  return std::any_of(manifest_.images.begin(), manifest_.images.end(),
                     [&](const auto& image) { return kernel_in(image, entry) != nullptr; });
}

Image Bundle::find(const std::string& entry, int architecture, int driver_version) const {
  const Manifest::Entry* best = nullptr;
  std::set<std::string> held;
  const auto rank = [](const Manifest::Entry& image) {
    return std::pair(!image.is_ptx, image.architecture);
  };
  for (const Manifest::Entry& image : manifest_.images) {
    if (kernel_in(image, entry) == nullptr) continue;
    held.insert(formatted("{}sm_{}{}", image.is_ptx ? "PTX for " : "", image.architecture,
                          image.is_specific ? "a" : ""));
    if (runs_on(image, architecture) && (best == nullptr || rank(image) > rank(*best))) {
      best = &image;
    }
  }
  if (held.empty()) {
    fail(
        "the pack was built without the kernel {}; list its file under KERNELS, and give the "
        "operator an example() that uses it",
        entry);
  }
  if (best == nullptr) {
    fail("the pack has {} for {}, but this GPU needs sm_{}; add {} to its ARCHITECTURES", entry,
         join(held), architecture, architecture);
  }
  const int ptx_version = std::max(manifest_.nvrtc_version, manifest_.nvcc_version);
  if (best->is_ptx && ptx_version > driver_version) {
    fail(
        "for sm_{} the pack has {} only as PTX from CUDA {}, which this driver (CUDA {}) cannot "
        "compile; update the driver, or add {} to the pack's ARCHITECTURES",
        architecture, entry, cuda_version_text(ptx_version), cuda_version_text(driver_version),
        architecture);
  }
  return {members_.at(best->file),
          best->architecture,
          {*kernel_in(*best, entry)},
          best->is_ptx,
          best->is_specific};
}

}  // namespace opweld
