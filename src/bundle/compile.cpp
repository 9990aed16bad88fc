#include "bundle/compile.hpp"

#include <algorithm>

#include "bundle/cubin.hpp"
#include "core/digest.hpp"
#include "core/text.hpp"
#include "core/wire.hpp"
#include "embedded/prelude.cuh.hpp"
#include "embedded/toolkit_prelude.cuh.hpp"
#include "embedded/types.cuh.hpp"

namespace opweld {
namespace {

constexpr unsigned pointer_code = 128;

// `pool<f16, 4>` as `pool<opweld::f16, 4>`.
std::string qualified(const std::string& entry) {
  const std::size_t open = entry.find('<');
  if (open == std::string::npos) return entry;
  const auto qualify = [](const std::string& argument) {
    const bool is_type = argument.starts_with('i') || argument.starts_with('u') ||
                         argument == "bf16" || (argument.starts_with('f') && argument != "false");
    return is_type ? "opweld::" + argument : argument;
  };
  const std::string arguments = entry.substr(open + 1, entry.size() - open - 2);
  return formatted("{}<{}>", entry.substr(0, open), join(split(arguments, ','), ", ", qualify));
}

void add_types(KernelFacts& kernel, std::string_view codes) {
  ensure(codes.size() == kernel.parameters.size() + 1, "a cubin lists every parameter");
  for (std::size_t i = 0; i < kernel.parameters.size(); ++i) {
    const unsigned code = static_cast<unsigned char>(codes[i]);
    Parameter& parameter = kernel.parameters[i];
    if (code % pointer_code != 0) parameter.dtype = static_cast<DType>(code % pointer_code - 1);
    if (code != 0) {
      parameter.kind = code >= pointer_code ? Parameter::Kind::pointer : Parameter::Kind::number;
    }
  }
}

}  // namespace

CompiledKernels compile_kernels(const Nvrtc& nvrtc, Nvrtc::Program program, Prelude prelude,
                                int architecture) {
  const std::vector<std::string> entries = program.kernels;
  program.headers["opweld/types.cuh"] = embedded::types_cuh;
  program.headers["opweld/prelude.cuh"] =
      prelude == Prelude::builtin ? embedded::prelude_cuh : embedded::toolkit_prelude_cuh;
  program.text = "#include \"opweld/prelude.cuh\"\n#line 1\n" + program.text + "\n";
  for (std::size_t i = 0; i < entries.size(); ++i) {
    program.kernels[i] = qualified(entries[i]);
    program.text += formatted(
        "extern \"C\" {{ __device__ opweld::ParameterCodes<decltype(&{})> opweld_codes_{}; }}\n",
        program.kernels[i], i);
  }
  Nvrtc::Compiled compiled = nvrtc.compile(program, architecture);

  const Elf elf(compiled.cubin);
  const std::vector<KernelFacts> found = cubin_kernels(elf);
  Image image{
      .bytes = compiled.cubin, .architecture = architecture, .is_specific = program.is_specific};
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto kernel = std::find_if(found.begin(), found.end(), [&](const KernelFacts& facts) {
      return facts.symbol == compiled.symbols[i];
    });
    if (kernel == found.end()) {
      fail("{} in {} is not a __global__ function", entries[i], program.name);
    }
    image.kernels.push_back(*kernel);
    image.kernels.back().entry = entries[i];
    add_types(image.kernels.back(), cubin_variable(elf, formatted("opweld_codes_{}", i)));
  }
  return {std::move(image), std::move(compiled.ptx)};
}

bool can_compile() try { return Nvrtc::open() != nullptr; } catch (const Error&) {
  return false;
}

Image compile_cached(const Store& store, const std::string& source, const std::string& entry,
                     int architecture) {
  static const auto nvrtc = Nvrtc::open();
  Hasher key;
  key.add(embedded::prelude_cuh).add(embedded::types_cuh).add(source).add(entry);
  key.add(architecture).add(nvrtc->version());
  return wire::decode<Image>(store.remember(Store::Kind::kernels, key.digest(), [&] {
    const Nvrtc::Program program{
        .name = entry.substr(0, entry.find('<')) + ".cu",
        .text = source,
        .kernels = {entry},
        .is_specific = architecture == 90 && source.find("wgmma.") != std::string::npos};
    return wire::encode(compile_kernels(*nvrtc, program, Prelude::builtin, architecture).cubin);
  }));
}

}  // namespace opweld
