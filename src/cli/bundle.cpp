#include "cli/command.hpp"
#include "core/files/input_files.hpp"
#include "core/files/new_file.hpp"
#include "operator/definition.hpp"
#include "tools/packs/pack_kernels.hpp"

namespace opweld::cli {
namespace {

std::vector<int> parse_architectures(const std::string& text) {
  std::vector<int> architectures;
  for (const std::string& part : split(text, ',')) {
    const std::int64_t number =
        parse_integer(part.starts_with("sm_") ? part.substr(3) : part).value_or(0);
    if (number < 75 || number > 999) {
      fail("{} is not an architecture from sm_75 on; write 80,90,120", part);
    }
    architectures.push_back(static_cast<int>(number));
  }
  return architectures;
}

// `pool<f16,i32>` as a tactic names it.
std::string canonical_entry(const std::string& text) {
  const std::size_t open = text.find('<');
  if (open == std::string::npos || !text.ends_with('>')) return text;
  return formatted("{}<{}>", text.substr(0, open),
                   join(split(text.substr(open + 1, text.size() - open - 2), ',')));
}

// As Make and Ninja read it.
std::string depfile_path(const Path& path) {
  std::string text;
  for (const char letter : absolute(path).string()) {
    if (letter == ' ' || letter == '#') text += '\\';
    text += letter == '$' ? "$$" : std::string(1, letter);
  }
  return text;
}

class BundleCommand final : public Command {
 public:
  explicit BundleCommand(Parser& parser) {
    parser.option("FILES", files_, "CUDA C++ files");
    parser.required("-o,--output", output_,
                    "A folder for the manifest and cubins, or one file ending in .bundle");
    parser.option("--kernel", kernels_, "A kernel to compile, as 'pool<f16, i32>'");
    parser.option("--pack", pack_, "Compile every kernel that this pack's declarations launch");
    parser.option("--architectures", architectures_,
                  "The GPU architectures to compile for (default: 80,86,89,90,100,120)");
    parser.flag("--ptx", recipe_.ptx, "Also keep the newest architecture's PTX, for later GPUs");
    parser.option("-I", includes_, "A folder of headers");
    parser.option("-D", recipe_.defines, "A macro, as NAME=VALUE");
    parser.option("--toolkit", toolkit_, "The CUDA toolkit's folder");
    parser.option("--depfile", depfile_, "Write the files that were read, for a build system");
  }

  Report run() override {
    if (pack_.empty() && kernels_.empty()) throw UsageError("bundle needs --kernel or --pack");
    const std::vector<int> architectures =
        parse_option("--architectures", [&] { return parse_architectures(architectures_); });
    std::optional<PackKernels> launched;
    if (!pack_.empty()) {
      const Pack pack = load_pack(pack_);
      recipe_.kernels = launched.emplace(pack, architectures).wanted();
      for (const Operator& op : pack.operators()) {
        recipe_.operators.push_back(to_string(definition_of(op)->schema()));
      }
    }
    for (const int architecture : architectures) {
      for (const std::string& kernel : kernels_) {
        recipe_.kernels[architecture][{canonical_entry(kernel)}] = "--kernel";
      }
    }
    recipe_.files.assign(files_.begin(), files_.end());
    recipe_.include_folders.assign(includes_.begin(), includes_.end());
    recipe_.toolkit = toolkit_;

    const Produced produced = produce_bundle(recipe_);
    if (launched) launched->check_arguments(Bundle(produced.members));
    if (!depfile_.empty()) InputFiles::refuse_as_output(depfile_);
    write_bundle(output_, produced.members);
    InputFiles::add(output_);
    if (!depfile_.empty()) {
      write_file(depfile_, formatted("{}: {}\n", depfile_path(output_),
                                     join(produced.inputs, " ", depfile_path)));
    }
    const std::string& text = produced.members.at(manifest_name);
    const Manifest manifest = Manifest::parse(text);
    return {parse_json_object(text), formatted("wrote {} images to {}, with the digest {}\n",
                                               manifest.images.size(), output_, manifest.digest)};
  }

 private:
  BundleRecipe recipe_;
  std::vector<std::string> files_;
  std::vector<std::string> kernels_;
  std::vector<std::string> includes_;
  std::string architectures_ = "80,86,89,90,100,120";
  std::string output_;
  std::string pack_;
  std::string toolkit_;
  std::string depfile_;
};

}  // namespace

std::unique_ptr<Command> bundle_command(Parser& parser) {
  return std::make_unique<BundleCommand>(parser);
}

}  // namespace opweld::cli
