// TensorRT's types, as ours.
#pragma once

#include <NvInferRuntime.h>

#include <optional>

#include "opweld/error.hpp"
#include "opweld/view.hpp"

static_assert(NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 1003,
              "opweld needs TensorRT 10.3 or later");

namespace opweld::tensorrt {

namespace trt = nvinfer1;

inline constexpr std::pair<trt::DataType, DType> types[] = {
    {trt::DataType::kFLOAT, f32}, {trt::DataType::kHALF, f16},   {trt::DataType::kBF16, bf16},
    {trt::DataType::kINT8, i8},   {trt::DataType::kINT32, i32},  {trt::DataType::kINT64, i64},
    {trt::DataType::kUINT8, u8},  {trt::DataType::kFP8, f8e4m3}, {trt::DataType::kBOOL, boolean}};

inline constexpr std::pair<trt::TensorFormat, Layout> layouts[] = {
    {trt::TensorFormat::kLINEAR, Layout::linear}, {trt::TensorFormat::kHWC, Layout::hwc},
    {trt::TensorFormat::kDHWC, Layout::dhwc},     {trt::TensorFormat::kHWC8, Layout::hwc8},
    {trt::TensorFormat::kDHWC8, Layout::dhwc8},   {trt::TensorFormat::kHWC16, Layout::hwc16},
    {trt::TensorFormat::kCHW2, Layout::chw2},     {trt::TensorFormat::kCHW4, Layout::chw4},
    {trt::TensorFormat::kCHW16, Layout::chw16},   {trt::TensorFormat::kCHW32, Layout::chw32},
    {trt::TensorFormat::kCDHW32, Layout::cdhw32}};

template <class Theirs, class Ours, std::size_t Count>
std::optional<Ours> find_ours(const std::pair<Theirs, Ours> (&table)[Count], Theirs wanted) {
  for (const auto& [theirs, ours] : table) {
    if (theirs == wanted) return ours;
  }
  return std::nullopt;
}

template <class Theirs, class Ours, std::size_t Count>
Ours to_ours(const std::pair<Theirs, Ours> (&table)[Count], Theirs wanted) {
  if (const std::optional<Ours> ours = find_ours(table, wanted)) return *ours;
  throw Error("opweld lacks TensorRT's type or layout number " +
              std::to_string(static_cast<int>(wanted)));
}

template <class Theirs, class Ours, std::size_t Count>
Theirs to_theirs(const std::pair<Theirs, Ours> (&table)[Count], Ours wanted) {
  for (const auto& [theirs, ours] : table) {
    if (ours == wanted) return theirs;
  }
  throw Error("TensorRT has no " + to_string(wanted));
}

inline Extents to_extents(const trt::Dims& dims) {
  if (dims.nbDims < 0) throw Error("TensorRT does not know the rank of a tensor");
  return std::span(dims.d, dims.nbDims);
}

inline trt::Dims to_dims(const Extents& shape) {
  trt::Dims dims{static_cast<std::int32_t>(shape.size()), {}};
  std::copy(shape.begin(), shape.end(), dims.d);
  return dims;
}

}  // namespace opweld::tensorrt
