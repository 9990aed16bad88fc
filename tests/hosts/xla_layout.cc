// Compiles only if the JAX handler's view of XLA's C interface agrees with jaxlib's header.
#include <xla/ffi/api/c_api.h>

#include "hosts/jax/ffi.hpp"

using namespace opweld::jax::ffi;

#define SAME(Ours, ours, Theirs, theirs)                                      \
  static_assert(offsetof(Ours, ours) == offsetof(XLA_FFI_##Theirs, theirs) && \
                sizeof(Ours::ours) >= sizeof(XLA_FFI_##Theirs::theirs))

SAME(CallFrame, api, CallFrame, api);
SAME(CallFrame, context, CallFrame, ctx);
SAME(CallFrame, arguments, CallFrame, args);
SAME(CallFrame, results, CallFrame, rets);
SAME(CallFrame, attributes, CallFrame, attrs);
SAME(Buffers, items, Args, args);
SAME(Buffers, items, Rets, rets);
SAME(Attributes, items, Attrs, attrs);
SAME(Buffer, data, Buffer, data);
SAME(Buffer, dims, Buffer, dims);
SAME(Array, data, Array, data);
SAME(Api, version, Api, api_version);
SAME(Api, new_error, Api, XLA_FFI_Error_Create);
SAME(Api, get_stream, Api, XLA_FFI_Stream_Get);
SAME(NewError, code, Error_Create_Args, errc);
SAME(GetStream, stream, Stream_Get_Args, stream);
SAME(MetadataExtension, metadata, Metadata_Extension, metadata);
SAME(Metadata, traits, Metadata, traits);

static_assert(XLA_FFI_API_MAJOR == 0);
static_assert(metadata_extension == XLA_FFI_Extension_Metadata);
static_assert(invalid_argument == XLA_FFI_Error_Code_INVALID_ARGUMENT);
static_assert(array_attribute == XLA_FFI_AttrType_ARRAY);
static_assert(types[0] == XLA_FFI_DataType_PRED && types[4] == XLA_FFI_DataType_S64);
static_assert(types[8] == XLA_FFI_DataType_U64 && types[9] == XLA_FFI_DataType_F16);
static_assert(types[10] == XLA_FFI_DataType_BF16 && types[12] == XLA_FFI_DataType_F64);
static_assert(types[13] == XLA_FFI_DataType_F8E4M3FN && types[14] == XLA_FFI_DataType_F8E5M2);
