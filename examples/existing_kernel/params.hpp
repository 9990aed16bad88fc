// What the kernel takes. Its file and the pack's declaration both include this.
#pragma once

#include <cstdint>

struct Matrix {
  const float* data;
  int dims[2];
  std::int64_t stride;
};

struct Params {
  Matrix x;
  float eps;
  float* y;
};
