// Conversions that both sides of the pack ABI use.
#pragma once

#include <algorithm>
#include <filesystem>

#include "opweld/pack_abi.h"
#include "opweld/view.hpp"

namespace opweld {

class Pack;

/// The operators behind a pack's table. `digest` is that of its file.
Pack import_pack(const opweld_pack_api& api, const std::filesystem::path& file, std::string digest);

/// The table of the pack that this code is linked into.
const opweld_pack_api& own_pack_api();

inline opweld_bytes to_abi(std::string_view bytes) { return {bytes.data(), bytes.size()}; }

inline std::string_view from_abi(opweld_bytes bytes) { return {bytes.data, bytes.size}; }

inline opweld_view to_abi(const View& view) {
  opweld_view result{view.data, static_cast<std::int32_t>(view.dtype),
                     static_cast<std::int32_t>(view.layout),
                     static_cast<std::int32_t>(view.shape.size()), view.scale};
  std::copy(view.shape.begin(), view.shape.end(), result.shape);
  std::copy(view.strides.begin(), view.strides.end(), result.strides);
  return result;
}

inline View from_abi(const opweld_view& view) {
  const auto rank = static_cast<std::size_t>(view.rank);
  return {view.data,
          static_cast<DType>(view.dtype),
          std::span(view.shape, rank),
          std::span(view.strides, rank),
          static_cast<Layout>(view.layout),
          view.scale};
}

}  // namespace opweld
