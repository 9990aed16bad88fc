// Compiles only if the adapter's view of ONNX Runtime's C interface agrees with its header.
#include <onnxruntime_c_api.h>

#include <type_traits>

#include "hosts/onnxruntime/abi.hpp"

using namespace opweld::ort;

// One of their types, as ours.
template <class T>
struct Ours {
  using type = T;
};
template <class T>
using ours = typename Ours<T>::type;
template <class T>
struct Ours<const T> : std::type_identity<const ours<T>> {};
template <class T>
struct Ours<T*> : std::type_identity<ours<T>*> {};
template <class Result, class... Parameters, bool Noexcept>
struct Ours<Result(Parameters...) noexcept(Noexcept)>
    : std::type_identity<ours<Result>(ours<Parameters>...)> {};

#define STANDS_FOR(Our, Their) \
  template <>                  \
  struct Ours<Their> : std::type_identity<Our> {}

STANDS_FOR(Api, OrtApi);
STANDS_FOR(Operator, OrtCustomOp);
STANDS_FOR(Status, OrtStatus);
STANDS_FOR(SessionOptions, OrtSessionOptions);
STANDS_FOR(Domain, OrtCustomOpDomain);
STANDS_FOR(Value, OrtValue);
STANDS_FOR(Type, OrtTensorTypeAndShapeInfo);
STANDS_FOR(Node, OrtKernelInfo);
STANDS_FOR(Inference, OrtShapeInferContext);
STANDS_FOR(NodeAttribute, OrtOpAttr);
STANDS_FOR(Run, OrtKernelContext);
STANDS_FOR(Form, OrtOpAttrType);
STANDS_FOR(Presence, OrtCustomOpInputOutputCharacteristic);
STANDS_FOR(Memory, OrtMemType);
STANDS_FOR(int, OrtErrorCode);
STANDS_FOR(int, ONNXTensorElementDataType);

#define SAME(Our, our, Their, their)                            \
  static_assert(offsetof(Our, our) == offsetof(Their, their) && \
                std::is_same_v<decltype(Our::our), ours<decltype(Their::their)>>)

SAME(Runtime, api, OrtApiBase, GetApi);
SAME(Runtime, version_text, OrtApiBase, GetVersionString);

SAME(Operator, version, OrtCustomOp, version);
SAME(Operator, name, OrtCustomOp, GetName);
SAME(Operator, provider, OrtCustomOp, GetExecutionProviderType);
SAME(Operator, input_type, OrtCustomOp, GetInputType);
SAME(Operator, input_count, OrtCustomOp, GetInputTypeCount);
SAME(Operator, output_type, OrtCustomOp, GetOutputType);
SAME(Operator, output_count, OrtCustomOp, GetOutputTypeCount);
SAME(Operator, delete_kernel, OrtCustomOp, KernelDestroy);
SAME(Operator, input_presence, OrtCustomOp, GetInputCharacteristic);
SAME(Operator, output_presence, OrtCustomOp, GetOutputCharacteristic);
SAME(Operator, input_memory, OrtCustomOp, GetInputMemoryType);
SAME(Operator, fewest_variadic_inputs, OrtCustomOp, GetVariadicInputMinArity);
SAME(Operator, variadic_inputs_share_a_type, OrtCustomOp, GetVariadicInputHomogeneity);
SAME(Operator, fewest_variadic_outputs, OrtCustomOp, GetVariadicOutputMinArity);
SAME(Operator, variadic_outputs_share_a_type, OrtCustomOp, GetVariadicOutputHomogeneity);
SAME(Operator, new_kernel, OrtCustomOp, CreateKernelV2);
SAME(Operator, compute, OrtCustomOp, KernelComputeV2);
SAME(Operator, infer, OrtCustomOp, InferOutputShapeFn);
SAME(Operator, first_opset, OrtCustomOp, GetStartVersion);
SAME(Operator, last_opset, OrtCustomOp, GetEndVersion);

SAME(Api, new_status, OrtApi, CreateStatus);
SAME(Api, message_of, OrtApi, GetErrorMessage);
SAME(Api, new_domain, OrtApi, CreateCustomOpDomain);
SAME(Api, add_operator, OrtApi, CustomOpDomain_Add);
SAME(Api, add_domain, OrtApi, AddCustomOpDomain);
SAME(Api, data_of, OrtApi, GetTensorMutableData);
SAME(Api, new_type, OrtApi, CreateTensorTypeAndShapeInfo);
SAME(Api, set_element_type, OrtApi, SetTensorElementType);
SAME(Api, set_extents, OrtApi, SetDimensions);
SAME(Api, element_type, OrtApi, GetTensorElementType);
SAME(Api, rank, OrtApi, GetDimensionsCount);
SAME(Api, extents, OrtApi, GetDimensions);
SAME(Api, axis_names, OrtApi, GetSymbolicDimensions);
SAME(Api, type_of, OrtApi, GetTensorTypeAndShape);
SAME(Api, float_attribute, OrtApi, KernelInfoGetAttribute_float);
SAME(Api, integer_attribute, OrtApi, KernelInfoGetAttribute_int64);
SAME(Api, text_attribute, OrtApi, KernelInfoGetAttribute_string);
SAME(Api, input_count, OrtApi, KernelContext_GetInputCount);
SAME(Api, output_count, OrtApi, KernelContext_GetOutputCount);
SAME(Api, input, OrtApi, KernelContext_GetInput);
SAME(Api, output, OrtApi, KernelContext_GetOutput);
SAME(Api, release_status, OrtApi, ReleaseStatus);
SAME(Api, release_type, OrtApi, ReleaseTensorTypeAndShapeInfo);
SAME(Api, floats_attribute, OrtApi, KernelInfoGetAttributeArray_float);
SAME(Api, integers_attribute, OrtApi, KernelInfoGetAttributeArray_int64);
SAME(Api, stream, OrtApi, KernelContext_GetGPUComputeStream);
SAME(Api, input_type_count, OrtApi, ShapeInferContext_GetInputCount);
SAME(Api, input_type, OrtApi, ShapeInferContext_GetInputTypeShape);
SAME(Api, find_attribute, OrtApi, ShapeInferContext_GetAttribute);
SAME(Api, set_output_type, OrtApi, ShapeInferContext_SetOutputTypeShape);
SAME(Api, set_axis_names, OrtApi, SetSymbolicDimensions);
SAME(Api, read_attribute, OrtApi, ReadOpAttr);

static_assert(api_version <= ORT_API_VERSION);
static_assert(failure == ORT_FAIL && no_element_type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED);
static_assert(int(Form::integer) == ORT_OP_ATTR_INT && int(Form::integers) == ORT_OP_ATTR_INTS);
static_assert(int(Form::real) == ORT_OP_ATTR_FLOAT && int(Form::reals) == ORT_OP_ATTR_FLOATS);
static_assert(int(Form::text) == ORT_OP_ATTR_STRING);
static_assert(int(Presence::required) == INPUT_OUTPUT_REQUIRED);
static_assert(int(Presence::optional) == INPUT_OUTPUT_OPTIONAL);
static_assert(int(Presence::variadic) == INPUT_OUTPUT_VARIADIC);
static_assert(int(Memory::host_input) == OrtMemTypeCPUInput);
static_assert(int(Memory::providers) == OrtMemTypeDefault);
