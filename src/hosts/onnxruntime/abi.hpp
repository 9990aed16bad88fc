// The parts of ONNX Runtime's C interface that the adapter uses. Its tables only ever grow at the
// end, so these positions hold in every version from `api_version` on. A test compares them with
// ONNX Runtime's header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace opweld::ort {

/// The first that has shape inference.
inline constexpr std::uint32_t api_version = 17;
/// The code of a status.
inline constexpr int failure = 1;
/// In place of one of ONNX's element types.
inline constexpr int no_element_type = 0;

enum class Form { integer = 1, integers, real, reals, text };
enum class Presence { required, optional, variadic };
enum class Memory { host_input = -2, providers = 0 };

struct Status;  ///< An error. Functions return null for success.
struct SessionOptions;
struct Domain;
struct Value;          ///< A tensor.
struct Type;           ///< A tensor's element type and shape.
struct Node;           ///< A node, while its kernel is made.
struct Inference;      ///< A node, while its outputs' types are inferred.
struct NodeAttribute;  ///< An attribute of the latter.
struct Run;            ///< One call of a kernel.
struct Api;

/// What a library gives for each operator.
struct Operator {
  std::uint32_t version;  ///< That of the Api; it says how long this table is.
  const void* unused_new_kernel;
  const char* (*name)(const Operator*);
  const char* (*provider)(const Operator*);
  int (*input_type)(const Operator*, std::size_t index);
  std::size_t (*input_count)(const Operator*);
  int (*output_type)(const Operator*, std::size_t index);
  std::size_t (*output_count)(const Operator*);
  const void* unused_compute;
  void (*delete_kernel)(void* kernel);
  Presence (*input_presence)(const Operator*, std::size_t index);
  Presence (*output_presence)(const Operator*, std::size_t index);
  Memory (*input_memory)(const Operator*, std::size_t index);
  int (*fewest_variadic_inputs)(const Operator*);
  int (*variadic_inputs_share_a_type)(const Operator*);
  int (*fewest_variadic_outputs)(const Operator*);
  int (*variadic_outputs_share_a_type)(const Operator*);
  Status* (*new_kernel)(const Operator*, const Api*, const Node*, void** kernel);
  Status* (*compute)(void* kernel, Run*);
  Status* (*infer)(const Operator*, Inference*);
  int (*first_opset)(const Operator*);
  int (*last_opset)(const Operator*);
};

/// A function's result comes through its last parameter.
struct Api {
  Status* (*new_status)(int code, const char* message);
  const void* unused_from_1[1];
  const char* (*message_of)(const Status*);
  const void* unused_from_3[23];
  Status* (*new_domain)(const char* name, Domain**);
  Status* (*add_operator)(Domain*, const Operator*);
  Status* (*add_domain)(SessionOptions*, Domain*);
  const void* unused_from_29[22];
  Status* (*data_of)(Value*, void**);
  const void* unused_from_52[5];
  Status* (*new_type)(Type**);
  Status* (*set_element_type)(Type*, int);
  Status* (*set_extents)(Type*, const std::int64_t*, std::size_t rank);
  Status* (*element_type)(const Type*, int*);
  Status* (*rank)(const Type*, std::size_t*);
  Status* (*extents)(const Type*, std::int64_t*, std::size_t rank);
  Status* (*axis_names)(const Type*, const char**, std::size_t rank);
  const void* unused_from_64[1];
  Status* (*type_of)(const Value*, Type**);
  const void* unused_from_66[19];
  Status* (*float_attribute)(const Node*, const char* name, float*);
  Status* (*integer_attribute)(const Node*, const char* name, std::int64_t*);
  Status* (*text_attribute)(const Node*, const char* name, char*, std::size_t* size);
  Status* (*input_count)(const Run*, std::size_t*);
  Status* (*output_count)(const Run*, std::size_t*);
  Status* (*input)(const Run*, std::size_t index, const Value**);
  Status* (*output)(Run*, std::size_t index, const std::int64_t* extents, std::size_t rank,
                    Value**);
  const void* unused_from_92[1];
  void (*release_status)(Status*);
  const void* unused_from_94[5];
  void (*release_type)(Type*);
  const void* unused_from_100[62];
  Status* (*floats_attribute)(const Node*, const char* name, float*, std::size_t* size);
  Status* (*integers_attribute)(const Node*, const char* name, std::int64_t*, std::size_t* size);
  const void* unused_from_164[29];
  Status* (*stream)(const Run*, void**);
  const void* unused_from_194[73];
  Status* (*input_type_count)(const Inference*, std::size_t*);
  Status* (*input_type)(const Inference*, std::size_t index, Type**);
  Status* (*find_attribute)(const Inference*, const char* name, const NodeAttribute**);
  Status* (*set_output_type)(const Inference*, std::size_t index, const Type*);
  Status* (*set_axis_names)(Type*, const char**, std::size_t rank);
  Status* (*read_attribute)(const NodeAttribute*, Form, void* data, std::size_t room,
                            std::size_t* bytes);
};

/// What a library is given when it is loaded.
struct Runtime {
  const Api* (*api)(std::uint32_t version);  ///< Null for a version that is newer than it.
  const char* (*version_text)();
};

}  // namespace opweld::ort
