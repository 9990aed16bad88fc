#include "bundle/bundle.hpp"
#include "core/json.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

Json json_of(const KernelFacts& kernel) {
  Json parameters = Json::array();
  for (const Parameter& parameter : kernel.parameters) parameters.push_back(to_string(parameter));
  return {{"entry", kernel.entry},
          {"symbol", kernel.symbol},
          {"parameters", parameters},
          {"registers", kernel.registers},
          {"shared_bytes", kernel.shared_bytes},
          {"max_threads", kernel.max_threads}};
}

KernelFacts kernel_of(const Json& json) {
  KernelFacts kernel{json.at("entry"),     json.at("symbol"),       {},
                     json.at("registers"), json.at("shared_bytes"), json.at("max_threads")};
  for (const Json& text : json.at("parameters")) {
    kernel.parameters.push_back(parse_parameter(text.get<std::string>()));
  }
  return kernel;
}

}  // namespace

std::string Manifest::text() const {
  Json json{
      {"format", bundle_format}, {"tools", {{"opweld", opweld_version}, {"nvrtc", nvrtc_version}}},
      {"operators", operators},  {"sources", Json::array()},
      {"images", Json::array()}, {"digest", digest}};
  if (nvcc_version > 0) json["tools"]["nvcc"] = nvcc_version;
  if (!triton_version.empty()) json["tools"]["triton"] = triton_version;
  for (const Source& source : sources) {
    json["sources"].push_back({{"name", source.name}, {"sha256", source.sha256}});
  }
  for (const Entry& image : images) {
    Json kernels = Json::array();
    for (const KernelFacts& kernel : image.kernels) kernels.push_back(json_of(kernel));
    json["images"].push_back({{"file", image.file},
                              {"sha256", image.sha256},
                              {"architecture", image.architecture},
                              {"kind", image.is_ptx ? "ptx" : "cubin"},
                              {"kernels", kernels}});
    if (image.is_specific) json["images"].back()["specific"] = true;
  }
  return json_text(json, 1) + "\n";
}

Manifest Manifest::parse(std::string_view text) try {
  const Json json = about(manifest_name, [&] { return parse_json_object(text); });
  if (json.at("format") != bundle_format) {
    fail("the bundle has format {}, and this opweld reads format {}; upgrade opweld",
         json_text(json.at("format")), bundle_format);
  }
  Manifest manifest{json.at("tools").at("opweld"), json.at("tools").at("nvrtc")};
  manifest.operators = json.at("operators");
  manifest.digest = json.at("digest");
  manifest.nvcc_version = json.at("tools").value("nvcc", 0);
  manifest.triton_version = json.at("tools").value("triton", "");
  for (const Json& source : json.at("sources")) {
    manifest.sources.push_back({source.at("name"), source.at("sha256")});
  }
  for (const Json& image : json.at("images")) {
    Entry entry{image.at("file"), image.at("sha256"), image.at("architecture"),
                image.at("kind") == "ptx"};
    entry.is_specific = image.value("specific", false);
    check_member_path(entry.file);
    for (const Entry& other : manifest.images) {
      if (other.file == entry.file) {
        fail("{} lists the duplicate member {}", manifest_name, entry.file);
      }
    }
    for (const Json& kernel : image.at("kernels")) entry.kernels.push_back(kernel_of(kernel));
    manifest.images.push_back(std::move(entry));
  }
  return manifest;
} catch (const Json::exception& error) {
  fail("{} is corrupt: {}", manifest_name, error.what());
}

}  // namespace opweld
