// The parts of XLA's C interface that the handler reads. They are the same from its version 0.1 to
// `newest_minor`, and a test compares them with the installed jaxlib's header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace opweld::jax::ffi {

inline constexpr int newest_minor = 5;
inline constexpr int metadata_extension = 1;
inline constexpr int invalid_argument = 3;
inline constexpr int array_attribute = 1;

struct Extension {
  std::size_t struct_size;
  int type;
  Extension* next;
};

struct Version {
  std::size_t struct_size;
  Extension* extensions;
  int major_version;
  int minor_version;
};

struct Metadata {
  std::size_t struct_size;
  Version version;
  std::uint32_t traits;
};

struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};

struct NewError {
  std::size_t struct_size;
  Extension* extensions;
  const char* message;
  int code;
};

struct GetStream {
  std::size_t struct_size;
  Extension* extensions;
  void* context;
  void* stream;
};

/// The functions return an error, or null.
struct Api {
  std::size_t struct_size;
  Extension* extensions;
  Version version;
  const void* internal;
  void* (*new_error)(NewError*);
  const void* unused[3];
  void* (*get_stream)(GetStream*);
};

struct Buffer {
  std::size_t struct_size;
  Extension* extensions;
  int dtype;
  void* data;
  std::int64_t rank;
  std::int64_t* dims;
};

struct Buffers {
  std::size_t struct_size;
  Extension* extensions;
  std::int64_t size;
  int* types;
  Buffer** items;
};

struct Array {
  int dtype;
  std::size_t size;
  void* data;
};

struct Attributes {
  std::size_t struct_size;
  Extension* extensions;
  std::int64_t size;
  int* types;
  void* names;
  void** items;
};

struct CallFrame {
  std::size_t struct_size;
  Extension* extensions;
  const Api* api;
  void* context;
  int stage;
  Buffers arguments;
  Buffers results;
  Attributes attributes;
};

/// XLA's number for each DType.
inline constexpr int types[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 16, 11, 12, 20, 19};

}  // namespace opweld::jax::ffi
