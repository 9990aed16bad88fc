# The libraries that opweld is built with. Only their headers, or static archives, are used.

find_package(Threads REQUIRED)

set(opweld_missing "")
add_library(opweld_headers INTERFACE)
foreach(need IN ITEMS
    fmt/core.h=libfmt-dev nlohmann/json.hpp=nlohmann-json3-dev CLI/CLI.hpp=libcli11-dev
    dlpack/dlpack.h=libdlpack-dev
    xxhash.h=libxxhash-dev xsimd/xsimd.hpp=libxsimd-dev protozero/pbf_reader.hpp=libprotozero-dev)
  string(REPLACE "=" ";" need "${need}")
  list(GET need 0 header)
  list(GET need 1 package)
  find_path(OPWELD_${package}_INCLUDE "${header}")
  if(OPWELD_${package}_INCLUDE)
    target_include_directories(opweld_headers SYSTEM INTERFACE "${OPWELD_${package}_INCLUDE}")
  else()
    string(APPEND opweld_missing " ${package}")
  endif()
endforeach()

set(OPENSSL_USE_STATIC_LIBS ON)
find_package(OpenSSL QUIET COMPONENTS Crypto)
if(NOT OpenSSL_FOUND)
  string(APPEND opweld_missing " libssl-dev")
endif()

find_library(OPWELD_MINIZIP libminizip.a)
find_library(OPWELD_ZLIB libz.a)
if(NOT OPWELD_MINIZIP OR NOT OPWELD_ZLIB)
  string(APPEND opweld_missing " libminizip-dev zlib1g-dev")
endif()

if(OPWELD_TESTS)
  find_package(GTest QUIET CONFIG)
  if(NOT TARGET GTest::gmock)
    string(APPEND opweld_missing " libgtest-dev libgmock-dev")
  endif()
endif()

if(opweld_missing)
  message(FATAL_ERROR "opweld needs some libraries:\n  sudo apt install${opweld_missing}")
endif()

if(OPWELD_CUDA)
  _opweld_cuda_root(opweld_cuda_root opweld_searched cuda.h nvrtc.h cublasLt.h crt/host_defines.h)
endif()
if(opweld_cuda_root)
  message(STATUS "opweld: CUDA headers are in ${opweld_cuda_root}/include")
  target_include_directories(opweld_headers SYSTEM INTERFACE
    "${opweld_cuda_root}/include" "${opweld_cuda_root}/include/cccl")
else()
  message(STATUS "opweld: no CUDA headers, so this build is CPU-only (set CUDAToolkit_ROOT)")
  set(OPWELD_CUDA OFF)
endif()
set_property(GLOBAL PROPERTY OPWELD_HAS_CUDA ${OPWELD_CUDA})

set_property(GLOBAL PROPERTY OPWELD_ADAPTER_SOURCES "${PROJECT_SOURCE_DIR}/src")
_opweld_find_tensorrt(opweld_tensorrt_includes opweld_why_no_tensorrt)
find_file(opweld_has_tensorrt NvOnnxParser.h PATHS ${opweld_tensorrt_includes} NO_DEFAULT_PATH NO_CACHE)
if(NOT opweld_has_tensorrt)
  message(STATUS "opweld: no TensorRT headers, so this build has no tensorrt backend (set TENSORRT_ROOT)")
endif()
