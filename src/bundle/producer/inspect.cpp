#include "bundle/producer/inspect.hpp"

#include <algorithm>

#include "bundle/cubin.hpp"
#include "bundle/producer/sha256.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

using Kind = Problem::Kind;

// Each host finds a pack through one exported function.
constexpr std::pair<std::string_view, std::string_view> host_entry_points[] = {
    {"opweld_pack", "opweld"},
    {"getCreators", "tensorrt"},
    {"RegisterCustomOps", "onnxruntime"},
    {"opweld_register_torch", "torch"},
    {"opweld_pack", "jax"}};

int ptx_architecture(std::string_view ptx) {
  constexpr std::string_view directive = "\n.target sm_";
  const std::size_t at = ptx.find(directive);
  ptx.remove_prefix(at == std::string_view::npos ? ptx.size() : at + directive.size());
  const auto number =
      parse_integer(ptx.substr(0, std::min<std::size_t>(ptx.find_first_not_of("0123456789"), 4)));
  if (!number) fail("it is not PTX: it has no .target");
  return static_cast<int>(*number);
}

// What in the manifest's entry is not in the cubin, if anything.
std::string kernel_mismatch(const Manifest::Entry& entry, const std::vector<KernelFacts>& found) {
  const auto same_size = [](const Parameter& a, const Parameter& b) { return a.size == b.size; };
  for (const KernelFacts& listed : entry.kernels) {
    const auto kernel = std::find_if(found.begin(), found.end(), [&](const KernelFacts& k) {
      return k.symbol == listed.symbol;
    });
    if (kernel == found.end()) return formatted("it has no kernel {}", listed.entry);
    if (!std::equal(listed.parameters.begin(), listed.parameters.end(), kernel->parameters.begin(),
                    kernel->parameters.end(), same_size)) {
      return formatted("the parameters of {} are not those in the manifest", listed.entry);
    }
  }
  return "";
}

std::optional<Problem> check_image(const Manifest::Entry& entry, const Members& members) try {
  const auto member = members.find(entry.file);
  if (member == members.end()) {
    return Problem{Kind::missing, entry.file, "the manifest lists it, but it is not there"};
  }
  const std::string& bytes = member->second;
  const int architecture = entry.is_ptx ? ptx_architecture(bytes) : cubin_architecture(Elf(bytes));
  if (architecture != entry.architecture) {
    return Problem{Kind::wrong_architecture, entry.file,
                   formatted("it is for sm_{}, but the manifest says sm_{}", architecture,
                             entry.architecture)};
  }
  std::string mismatch = entry.is_ptx ? "" : kernel_mismatch(entry, cubin_kernels(Elf(bytes)));
  if (mismatch.empty() && sha256(bytes) != entry.sha256) {
    mismatch =
        formatted("its SHA-256 is {}, but the manifest says {}", sha256(bytes), entry.sha256);
  }
  return mismatch.empty() ? std::nullopt
                          : std::optional(Problem{Kind::mismatched, entry.file, mismatch});
} catch (const Error& error) {
  return Problem{Kind::corrupt, entry.file, error.what()};
}

}  // namespace

std::string to_string(Problem::Kind kind) {
  constexpr const char* names[] = {"missing", "corrupt", "wrong-architecture", "mismatched"};
  return names[static_cast<int>(kind)];
}

Inspection inspect_bundle(const Members& members) {
  Inspection inspection{"bundle"};
  std::vector<Problem>& problems = inspection.problems;
  if (!members.contains(manifest_name)) {
    problems.push_back({Kind::missing, manifest_name, "a bundle needs one"});
    return inspection;
  }
  try {
    inspection.manifest = Manifest::parse(members.at(manifest_name));
  } catch (const Error& error) {
    problems.push_back({Kind::corrupt, manifest_name, error.what()});
    return inspection;
  }
  Manifest unsealed = inspection.manifest;
  unsealed.digest.clear();
  if (sha256(unsealed.text()) != inspection.manifest.digest) {
    problems.push_back({Kind::mismatched, manifest_name, "its digest is not that of its contents"});
  }
  for (const Manifest::Entry& entry : inspection.manifest.images) {
    if (const std::optional<Problem> problem = check_image(entry, members)) {
      problems.push_back(*problem);
    }
  }
  return inspection;
}

std::optional<Inspection> inspect_elf(std::string_view bytes, const std::string& name) {
  const Elf elf(bytes);
  if (is_cubin(elf)) {
    return Inspection{
        "cubin",
        {.images = {{name, sha256(bytes), cubin_architecture(elf), false, cubin_kernels(elf)}}}};
  }
  std::vector<std::string> hosts;
  for (const auto& [symbol, host] : host_entry_points) {
    if (std::count(elf.exports.begin(), elf.exports.end(), symbol) > 0) hosts.emplace_back(host);
  }
  if (hosts.empty() || hosts[0] != "opweld") return std::nullopt;
  const Elf::Section* section = elf.section(".opweld.bundle");
  Inspection inspection = section != nullptr && !section->bytes.empty()
                              ? inspect_bundle(unpack_members(section->bytes))
                              : Inspection();
  inspection.kind = "pack";
  inspection.hosts = std::move(hosts);
  return inspection;
}

}  // namespace opweld
