#include "bundle/kernel_file.hpp"

#include <algorithm>
#include <sstream>

#include "bundle/toolkit.hpp"
#include "core/text.hpp"

namespace opweld {
namespace {

// Where the name lies in an `#include` line; empty for another line.
std::pair<std::size_t, std::size_t> included_name(const std::string& line) {
  const auto skip_spaces = [&](std::size_t at) {
    return std::min(line.find_first_not_of(" \t", at), line.size());
  };
  const std::size_t hash = skip_spaces(0);
  if (line[hash] != '#' || line.compare(skip_spaces(hash + 1), 7, "include") != 0) return {};
  const std::size_t open = skip_spaces(skip_spaces(hash + 1) + 7);
  const std::size_t close = line.find_first_of("\">", open + 1);
  if ((line[open] != '"' && line[open] != '<') || close == std::string::npos) {
    fail("a header must be named in quotes or brackets, so that it can be tracked: {}", line);
  }
  return {open + 1, close - open - 1};
}

// A pack's include folders have the toolkit's if the pack calls CUDA. Each compiler has its own.
bool is_in_toolkit(const Path& folder) {
  std::error_code ignored;
  return exists(folder / "cuda_fp16.h", ignored) ||
         (folder.filename() == "cccl" && exists(folder / "../cuda_fp16.h", ignored));
}

class KernelFileReader {
 public:
  KernelFileReader(KernelFile& result, std::vector<Path> include_folders)
      : result_(result), include_folders_(std::move(include_folders)) {
    std::erase_if(include_folders_, is_in_toolkit);
  }

  // The text, with each of the user's headers under the name that the program has for it.
  std::string read(const Path& file) {
    result_.sources.push_back({file, read_file(file)});
    std::istringstream lines(std::string(source_text(result_.sources.back().bytes)));
    std::vector<Path> folders = include_folders_;
    folders.insert(folders.begin(), file.parent_path());
    std::string text;
    for (std::string line; std::getline(lines, line); text += line + "\n") {
      const auto [at, length] = about(file, [&] { return included_name(line); });
      const std::string header = line.substr(at, length);
      for (const Path& folder : folders) {
        if (std::error_code ignored; header.empty() || !is_regular_file(folder / header, ignored)) {
          continue;
        }
        line.replace(at - 1, length + 2, formatted("\"{}\"", add_header(folder / header)));
        break;
      }
    }
    return text;
  }

 private:
  std::string add_header(const Path& file) {
    const auto [entry, is_new] = names_.try_emplace(weakly_canonical(file), file.filename());
    if (!is_new) return entry->second;
    std::string& name = entry->second;
    auto& headers = result_.program.headers;
    while (standard_headers().contains(name) || !headers.emplace(name, "").second) {
      name.insert(0, "other_");
    }
    headers[name] = read(file);
    return name;
  }

  KernelFile& result_;
  std::vector<Path> include_folders_;
  std::map<Path, std::string> names_;  ///< Two headers may be spelled alike, so each gets its own.
};

}  // namespace

bool KernelFile::mentions(std::string_view word) const {
  return std::ranges::any_of(sources, [&](const Source& source) {
    return find_word(source.bytes, word) != std::string::npos;
  });
}

KernelFile read_kernel_file(const Path& file, std::vector<Path> include_folders) {
  KernelFile result{{.name = file.filename()}};
  result.program.text = KernelFileReader(result, std::move(include_folders)).read(file);
  return result;
}

std::string_view source_text(std::string_view bytes) {
  constexpr std::string_view mark = "\xef\xbb\xbf";
  return bytes.substr(bytes.starts_with(mark) ? mark.size() : 0);
}

}  // namespace opweld
