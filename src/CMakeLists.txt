# opweld_runtime is what a pack links, opweld what a C++ program links, opweld_c what any other
# links, and opweld_tools what only the command and the tests need.

set(generated "${PROJECT_BINARY_DIR}/generated")
add_library(opweld_private INTERFACE)
target_include_directories(opweld_private INTERFACE . "${PROJECT_SOURCE_DIR}/include" "${generated}")
target_link_libraries(opweld_private INTERFACE opweld_headers)

file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS *.cu *.cuh)
set(embedded "")
foreach(file IN LISTS kernel_files)
  cmake_path(GET file FILENAME name)
  list(APPEND embedded "${generated}/embedded/${name}.hpp")
  add_custom_command(OUTPUT "${generated}/embedded/${name}.hpp" DEPENDS "${file}" VERBATIM
    COMMAND "${CMAKE_COMMAND}" "-DINPUT=${file}" "-DOUTPUT=${generated}/embedded/${name}.hpp"
      -P "${PROJECT_SOURCE_DIR}/cmake/Embed.cmake")
endforeach()
add_custom_target(opweld_embedded DEPENDS ${embedded})

file(GLOB_RECURSE everything CONFIGURE_DEPENDS * "${PROJECT_SOURCE_DIR}/include/*")
add_custom_command(OUTPUT "${generated}/version.cpp" DEPENDS ${everything} VERBATIM
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DVERSION=${PROJECT_VERSION}"
    "-DOUTPUT=${generated}/version.cpp" -P "${PROJECT_SOURCE_DIR}/cmake/Version.cmake")

# Of two folders that implement the same headers, one is built.
set(cuda without_cuda)
if(OPWELD_CUDA)
  set(cuda cuda)
endif()
set(tensorrt tensorrt/without_library)
if(opweld_has_tensorrt)
  set(tensorrt tensorrt/library)
endif()

set(vector_widths baseline)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  list(APPEND vector_widths avx2 avx512)
  set(avx2_options -mavx2 -mfma)
  set(avx512_options -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl -mfma)
endif()
# GCC 11, which builds the manylinux wheel, has this builtin only in another form.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  set(shuffle "-D__builtin_shufflevector(a,b,...)=__builtin_shuffle(a,b,decltype(a==b){__VA_ARGS__})")
endif()

function(opweld_sources_in result)
  list(TRANSFORM ARGN APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB files CONFIGURE_DEPENDS ${patterns})
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# A library of some folders. `simd_folders` are compiled once for each vector width.
function(opweld_library target simd_folders)
  opweld_sources_in(files ${ARGN})
  opweld_sources_in(simd_files ${simd_folders})
  add_library(${target} STATIC ${files})
  add_dependencies(${target} opweld_embedded)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:include>")
  target_link_libraries(${target} PRIVATE "$<BUILD_INTERFACE:opweld_private>")
  foreach(width IN LISTS vector_widths)
    add_library(${target}_${width} OBJECT ${simd_files})
    target_link_libraries(${target}_${width} PRIVATE opweld_private)
    target_compile_definitions(${target}_${width} PRIVATE OPWELD_VECTOR_WIDTH=${width})
    # Always optimised: a function left out of line might be shared with another width's code.
    target_compile_options(${target}_${width} PRIVATE ${${width}_options} ${shuffle} -O3 -fno-math-errno
      -fno-trapping-math $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
    # These checks make unrolled code take minutes to compile. That of addresses stays.
    target_compile_options(${target}_${width} PRIVATE -fno-sanitize=undefined,thread)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_${width}>)
  endforeach()
endfunction()

opweld_library(opweld_runtime "core/simd;codegen/cpu/simd"
  core core/dim core/files device device/${cuda} bundle operator schedule codegen codegen/cpu
  codegen/cuda frozen hosts hosts/jax hosts/onnxruntime hosts/torch)
target_sources(opweld_runtime PRIVATE "${generated}/version.cpp")
target_link_libraries(opweld_runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

opweld_library(opweld builtins/simd
  io kernels kernels/sm90 vendor vendor/${cuda} builtins builtins/attention builtins/conv
  builtins/gemm builtins/index builtins/norm builtins/quantize builtins/reduce builtins/sort graph
  passes passes/lower passes/precision passes/recover passes/scores onnx onnx/export onnx/import onnx/import/operators ${tensorrt} engine engine/file engine/network engine/plan engine/precision models tools
  serving)
target_link_libraries(opweld PUBLIC opweld_runtime)
if(opweld_has_tensorrt)
  target_sources(opweld PRIVATE hosts/tensorrt/creators.cpp)
  target_include_directories(opweld SYSTEM PRIVATE ${opweld_tensorrt_includes})
endif()
# These archives are installed beside ours, so that a program needs no other package. A shared
# library can hold them only with their symbols hidden.
foreach(archive IN ITEMS "${OPWELD_MINIZIP}" "${OPWELD_ZLIB}")
  cmake_path(GET archive FILENAME name)
  file(REAL_PATH "${archive}" archive)
  install(FILES "${archive}" DESTINATION lib/opweld RENAME "${name}")
  target_link_libraries(opweld PRIVATE
    "$<BUILD_INTERFACE:${archive}>" "$<INSTALL_INTERFACE:$<INSTALL_PREFIX>/lib/opweld/${name}>")
  target_link_options(opweld INTERFACE "LINKER:--exclude-libs,${name}")
endforeach()

opweld_sources_in(c_sources c_api)
add_library(opweld_c SHARED ${c_sources})
target_link_libraries(opweld_c PRIVATE opweld "$<BUILD_INTERFACE:opweld_private>")
target_include_directories(opweld_c PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:include>")
set(exports "${CMAKE_CURRENT_SOURCE_DIR}/c_api/exports.map")
target_link_options(opweld_c PRIVATE "LINKER:--version-script=${exports}")
# The CPU's threads outlive every engine, so the library is never unloaded.
target_link_options(opweld_c PRIVATE LINKER:-z,nodelete)
set_target_properties(opweld_c PROPERTIES EXPORT_NAME c SOVERSION 1 LINK_DEPENDS "${exports}")

opweld_sources_in(tool_sources bundle/producer tools/packs)
add_library(opweld_tools STATIC ${tool_sources})
target_link_libraries(opweld_tools PUBLIC opweld opweld_private PRIVATE OpenSSL::Crypto)

opweld_sources_in(command_files cli)
add_executable(opweld_cli ${command_files})
target_link_libraries(opweld_cli PRIVATE opweld_tools)

# Only a pack may link the files that refer to its declarations.
opweld_compile_by_folder(opweld_runtime APART
  operator/pack_export.cpp hosts/own_pack.cpp hosts/onnxruntime/entry.cpp hosts/torch/entry.cpp
  frozen/own_frozen.cpp)
foreach(target IN ITEMS opweld opweld_c opweld_tools opweld_cli)
  opweld_compile_by_folder(${target})
endforeach()

set_target_properties(opweld_runtime PROPERTIES EXPORT_NAME runtime)
set_target_properties(opweld_cli PROPERTIES
  EXPORT_NAME cli OUTPUT_NAME opweld RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
add_library(opweld::opweld ALIAS opweld)
add_library(opweld::c ALIAS opweld_c)
add_library(opweld::runtime ALIAS opweld_runtime)
add_executable(opweld::cli ALIAS opweld_cli)
