// What the file formats share.
#pragma once

#include "core/files/new_file.hpp"
#include "opweld/weights.hpp"

namespace opweld {

inline constexpr std::int64_t max_header_bytes = 100'000'000;
inline constexpr std::size_t max_tensors = 1'000'000;

/// `read_weights` through `map_file`, with its limits. A tensor may not be aligned to its elements.
Weights map_weights(const Path& path);

/// One file of any format, or shards and their index.
Weights read_file_of_weights(const Path& path, FileReader read);

/// The parsers, on bytes. Their errors do not name the file.
Weights parse_checkpoint(const Buffer& file);
Weights parse_safetensors(const Buffer& file);
Tensor parse_npy(const Buffer& file);
Weights parse_npz(const Buffer& file);

/// Whether a file starts as something that `torch.save` or `pickle` wrote.
bool is_checkpoint(std::string_view bytes);

/// Throws, by name, for what a failed download leaves: a Git LFS pointer, a web page or nothing.
void refuse_failed_download(std::string_view bytes);

/// A view of a file's bytes, or a copy if they are not aligned to their elements.
Tensor aligned(const Tensor& tensor);

/// A copy with the bytes of each whole element of this width reversed.
Buffer with_bytes_swapped(const Buffer& data, std::int64_t width);

/// Writes a host tensor's elements in row-major order.
void write_elements(NewFile& file, const Tensor& tensor);

}  // namespace opweld
