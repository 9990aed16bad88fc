#include "io/contents.hpp"

#include <algorithm>

#include "core/memory.hpp"
#include "core/text.hpp"

namespace opweld {

void refuse_failed_download(std::string_view bytes) {
  if (bytes.empty()) fail("it is empty; download it again");
  if (bytes.starts_with("version https://git-lfs")) {
    fail("it is a Git LFS pointer, not the file itself; run git lfs pull");
  }
  bytes.remove_prefix(std::min(bytes.find_first_not_of(" \t\r\n\xef\xbb\xbf"), bytes.size()));
  for (const std::string_view start : {"<!DOCTYPE", "<!doctype", "<html", "<HTML", "<?xml"}) {
    if (bytes.starts_with(start)) {
      fail("it is an HTML page, probably a server's error; download it again");
    }
  }
}

Tensor aligned(const Tensor& tensor) {
  return is_aligned(tensor) ? tensor : tensor.converted(tensor.dtype());
}

Buffer with_bytes_swapped(const Buffer& data, std::int64_t width) {
  Buffer swapped = allocate_host(data.bytes / width * width);
  const auto* from = static_cast<const std::byte*>(data.data);
  for (std::int64_t at = 0; at < swapped.bytes; at += width) {
    std::reverse_copy(from + at, from + at + width, static_cast<std::byte*>(swapped.data) + at);
  }
  return swapped;
}

void write_elements(NewFile& file, const Tensor& tensor) {
  const bool as_it_is = tensor.view().is_dense() && !tensor.device().is_cuda();
  const Tensor dense = as_it_is ? tensor : tensor.converted(tensor.dtype());
  file.write({static_cast<const char*>(dense.data()),
              static_cast<std::size_t>(dense_bytes(dense.dtype(), dense.shape()))});
  release_pages(tensor.buffer());
}

}  // namespace opweld
