// The numbers that onnx.proto gives its fields.
#pragma once

namespace opweld::proto {

namespace model {
enum { ir = 1, producer = 2, producer_version = 3, graph = 7, opset = 8, function = 25 };
}
namespace function {
enum {
  name = 1,
  input = 4,
  output = 5,
  node = 7,
  opset = 9,
  domain = 10,
  attribute = 11,
  overload = 13
};
}
namespace graph {
enum { node = 1, name = 2, initializer = 5, input = 11, output = 12, value = 13, sparse = 15 };
}
namespace node {
enum {
  input = 1,
  output = 2,
  name = 3,
  type = 4,
  attribute = 5,
  domain = 7,
  overload = 8,
  metadata = 9
};
}
namespace attribute {
enum {
  name = 1,
  f = 2,
  i = 3,
  s = 4,
  t = 5,
  g = 6,
  floats = 7,
  ints = 8,
  strings = 9,
  type = 20,
  reference = 21,
  sparse = 22
};
}
namespace attribute_type {
enum { real = 1, integer = 2, string = 3, graph = 5, reals = 6, integers = 7 };
}
namespace tensor {
enum {
  dims = 1,
  type = 2,
  floats = 4,
  int32s = 5,
  int64s = 7,
  name = 8,
  raw_data = 9,
  doubles = 10,
  uint64s = 11,
  external_data = 13,
  location = 14
};
}
namespace sparse {
enum { values = 1, indices = 2, dims = 3 };
}
namespace type {
enum { tensor = 1, optional = 9 };
}

}  // namespace opweld::proto
