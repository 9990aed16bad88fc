#include "bundle/compile.hpp"

#include <algorithm>
#include <mutex>

#include "bundle/cubin.hpp"
#include "bundle/kernel_file.hpp"
#include "core/digest.hpp"
#include "core/text.hpp"
#include "core/wire.hpp"
#include "device/nvcc.hpp"
#include "embedded/prelude.cuh.hpp"
#include "embedded/toolkit_prelude.cuh.hpp"
#include "embedded/types.cuh.hpp"

namespace opweld {
namespace {

constexpr unsigned pointer_code = 128;
// What a compiler calls the lines that name the wanted kernels, after the user's own.
constexpr const char* launched = "<launch>";

// `pool<f16, 4>` as `pool<opweld::f16, 4>`.
std::string qualified(std::string entry) {
  for (std::size_t type = 1; type < std::tuple_size_v<ElementTypes>; ++type) {
    const std::string name = to_string(static_cast<DType>(type));
    for (std::size_t at = entry.find('<'); at != std::string::npos;
         at = entry.find_first_of("<,", at + 1)) {
      const std::size_t start = entry.find_first_not_of(' ', at + 1);
      if (start != std::string::npos && find_word(entry.substr(start), name) == 0)
        entry.insert(start, "opweld::");
    }
  }
  return entry;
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

using Compiler = std::function<CompiledProgram(const CudaProgram&)>;

CompiledProgram run_compiler(const Compiler& compiler, const CudaProgram& program) try {
  return compiler(program);
} catch (const Error& error) {
  // If the user's code has an error, the errors in the lines that opweld added only repeat it.
  const std::string_view messages = error.what();
  fail("{}", messages.substr(0, messages.find(formatted("\n\n{}(", launched))));
}

// `program.text` follows `macros` and `prelude`.
CompiledKernels compile_kernels(const Compiler& compiler, CudaProgram program,
                                const std::string& macros, std::string_view prelude,
                                int architecture) {
  const std::vector<std::string> entries = program.kernels;
  program.headers["opweld/types.cuh"] = embedded::types_cuh;
  program.headers["opweld/prelude.cuh"] = prelude;
  program.text = formatted("{}#include \"opweld/prelude.cuh\"\n{}{}\n\n{}", macros,
                           line_directive(program.name), program.text, line_directive(launched));
  for (std::size_t i = 0; i < entries.size(); ++i) {
    program.kernels[i] = qualified(entries[i]);
    program.text += formatted(
        "extern \"C\" {{ __device__ opweld::ParameterCodes<decltype(&{})> opweld_codes_{}; }}\n",
        program.kernels[i], i);
  }
  CompiledProgram compiled = run_compiler(compiler, program);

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
  return {std::move(image), std::move(compiled.ptx), compiled.nvcc_version};
}

// The first of NVRTC's errors that comes of host code or of a header that it lacks, and so need not
// be a mistake. Empty if there is none.
std::string limit_of_nvrtc(std::string_view messages) {
  constexpr std::string_view signs[] = {"open source file",  "NVRTC",           "JIT mode",
                                        "identifier \"cuda", "identifier \"CU", "namespace \"std\"",
                                        "kernel launch"};
  for (const std::string& line : split(messages, '\n')) {
    const auto is_in_line = [&](std::string_view sign) {
      return line.find(sign) != std::string::npos;
    };
    if (is_in_line("error: ") && std::ranges::any_of(signs, is_in_line)) {
      // Without the folder of a toolkit's header, or advice that is not for this case.
      const std::size_t start = line.rfind('/', line.find('(')) + 1;
      return line.substr(start, line.find(". ") - start);
    }
  }
  return "";
}

// Tries the compiler `light`, and then `heavy`, which is told what stopped `light`. If both fail,
// the error comes from the one that could read the source.
CompiledKernels lightest(const std::function<CompiledKernels()>& light,
                         const std::function<CompiledKernels(const std::string&)>& heavy) {
  try {
    return light();
  } catch (const Error& error) {
    const std::string limit = limit_of_nvrtc(error.what());
    try {
      return heavy(limit);
    } catch (const Error&) {
      if (!limit.empty()) throw;
    }
    throw;
  }
}

std::string macro_definition(const std::string& macro) {
  const std::size_t equals = macro.find('=');
  return formatted("#define {} {}\n", macro.substr(0, equals),
                   equals == std::string::npos ? "1" : macro.substr(equals + 1));
}

bool needs_sm_90a(const std::string& source, int architecture) {
  return architecture == 90 && source.find("wgmma.") != std::string::npos;
}

// A thread that wants a kernel which another is compiling waits for that one.
std::shared_ptr<std::mutex> mutex_of_kernel(const std::string& key) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<std::mutex>> in_use;
  const std::lock_guard lock(mutex);
  std::erase_if(in_use, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<std::mutex> own = in_use[key].lock();
  if (!own) in_use[key] = own = std::make_shared<std::mutex>();
  return own;
}

Image remember_kernel(const Store& store, Hasher& key, const std::string& entry, int architecture,
                      const std::function<CompiledKernels(const Nvrtc&)>& compile) {
  static const auto nvrtc = Nvrtc::open();
  key.add(embedded::prelude_cuh).add(embedded::toolkit_prelude_cuh).add(embedded::types_cuh);
  key.add(entry).add(architecture).add(nvrtc->version());
  const std::string digest = key.digest();
  const std::shared_ptr<std::mutex> mutex = mutex_of_kernel(digest);
  const std::lock_guard lock(*mutex);
  return wire::decode<Image>(store.remember(Store::Kind::kernels, digest,
                                            [&] { return wire::encode(compile(*nvrtc).cubin); }));
}

}  // namespace

CompiledKernels compile_file(const Toolkit& toolkit, const CudaProgram& program,
                             const std::vector<std::string>& macros, int architecture) {
  const auto compile = [&](const Compiler& compiler) {
    return compile_kernels(compiler, program, join(macros, "", macro_definition),
                           embedded::toolkit_prelude_cuh, architecture);
  };
  const auto nvrtc = [&](CudaProgram whole) {
    whole.headers.insert(standard_headers().begin(), standard_headers().end());
    return toolkit.nvrtc->compile(whole, architecture,
                                  {toolkit.root / "include", toolkit.root / "include/cccl"});
  };
  return lightest([&] { return compile(nvrtc); },
                  [&](const std::string& limit) {
                    const std::optional<Path> nvcc = find_nvcc(toolkit.root);
                    if (!nvcc) {
                      fail(
                          "{} needs nvcc, which was not found: pip install 'opweld[nvcc]', or set "
                          "CUDAToolkit_ROOT to a toolkit that has it. NVRTC stops at {}",
                          program.name, limit);
                    }
                    return compile([&](const CudaProgram& whole) {
                      return compile_with_nvcc(*nvcc, whole, architecture);
                    });
                  });
}

CompiledKernels compile_source(const Nvrtc& nvrtc, const Path& root, const std::string& source,
                               const std::string& entry, int architecture) {
  const CudaProgram program{.name = entry.substr(0, entry.find('<')) + ".cu",
                            .text = std::string(source_text(source)),
                            .kernels = {entry},
                            .is_specific = needs_sm_90a(source, architecture)};
  const auto alone = [&](const CudaProgram& whole) {
    return nvrtc.compile(whole, architecture, {});
  };
  return lightest(
      [&] { return compile_kernels(alone, program, "", embedded::prelude_cuh, architecture); },
      [&](const std::string&) {
        const Toolkit toolkit =
            about(program.name + " needs CUDA's headers", [&] { return find_toolkit(root); });
        return compile_file(toolkit, program, {}, architecture);
      });
}

bool can_compile() try { return Nvrtc::open() != nullptr; } catch (const Error&) {
  return false;
}

Image compile_cached(const Store& store, const std::string& source, const std::string& entry,
                     int architecture) {
  Hasher key;
  key.add(source);
  return remember_kernel(store, key, entry, architecture, [&](const Nvrtc& nvrtc) {
    return compile_source(nvrtc, {}, source, entry, architecture);
  });
}

Image compile_file_cached(const Store& store, const Path& file, const std::string& entry,
                          int architecture) {
  CudaProgram program = read_kernel_file(file).program;
  program.kernels = {entry};
  program.is_specific = needs_sm_90a(program.text, architecture);
  Hasher key;
  key.add(program.name).add(program.text);
  for (const auto& [name, text] : program.headers) key.add(name).add(text);
  return remember_kernel(store, key, entry, architecture, [&](const Nvrtc&) {
    return compile_file(find_toolkit(), program, {}, architecture);
  });
}

}  // namespace opweld
