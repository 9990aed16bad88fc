// Decoding an ONNX file's tensors.
#pragma once

#include "onnx/file.hpp"

namespace opweld::importing {

/// Throws for one that opweld does not have.
DType dtype_from_onnx(std::int64_t type);

/// How many bits an integer type of under 8 has; else 0.
int packed_bits(std::int64_t type);
/// The type that holds one of those.
DType unpacked_dtype(std::int64_t type);

class StoredTensors {
 public:
  explicit StoredTensors(const OnnxFile& file) : file_(file) {}

  /// It shares the file's memory where it can. Integers of 2 or 4 bits get a byte each.
  Tensor load(const OnnxFile::Stored& stored);

 private:
  Buffer bytes_of(const OnnxFile::Stored& stored, DType dtype, std::int64_t wanted);
  Buffer external_bytes(const OnnxFile::Stored& stored, std::int64_t wanted);
  Tensor densified(const OnnxFile::Stored& stored);

  const OnnxFile& file_;
  std::map<OnnxFile::Text, Buffer> mapped_;
};

}  // namespace opweld::importing
