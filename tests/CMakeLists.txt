# Tests take longer to optimise than to run.
add_compile_options(-O0)
include_directories(.)

add_library(opweld_test_support OBJECT support/support.cpp)
target_link_libraries(opweld_test_support PUBLIC opweld opweld_private GTest::gmock)
add_library(opweld_fuzz_targets OBJECT fuzz/targets.cpp)
target_link_libraries(opweld_fuzz_targets PUBLIC opweld_tools)

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp)
add_executable(opweld_tests ${sources})
target_link_libraries(opweld_tests PRIVATE opweld_test_support opweld_fuzz_targets)
set_target_properties(opweld_tests PROPERTIES UNITY_BUILD ${OPWELD_UNITY} UNITY_BUILD_BATCH_SIZE 13)
add_dependencies(opweld_tests demo_ops)

# For the presets of these names.
add_executable(opweld_threads EXCLUDE_FROM_ALL engine/threads_test.cpp)
target_link_libraries(opweld_threads PRIVATE opweld_test_support)
add_executable(opweld_fuzz EXCLUDE_FROM_ALL fuzz/main.cpp)
target_link_libraries(opweld_fuzz PRIVATE opweld_fuzz_targets -fsanitize=fuzzer)

add_library(faulty_disk MODULE support/faulty_disk.cpp)

# Operators that are wrong on purpose, and a second pack for the same process.
opweld_add_pack(broken_ops SOURCES packs/broken.cpp KERNELS packs/broken.cu ARCHITECTURES 80 PTX)
add_dependencies(opweld_tests broken_ops)

opweld_add_pack(hosted_ops SOURCES packs/hosted.cpp KERNELS packs/hosted.cu ARCHITECTURES 80 90)
add_dependencies(opweld_tests hosted_ops)

opweld_add_pack(smooth_ops SOURCES packs/gradients.cpp ARCHITECTURES 90 HOSTS torch)

opweld_add_pack(fusing_ops SOURCES packs/fusing.cpp ARCHITECTURES 90)

if(opweld_tensorrt_includes)
  add_executable(tensorrt_host hosts/tensorrt/host.cpp hosts/tensorrt/plugin_test.cpp
    "${PROJECT_SOURCE_DIR}/src/hosts/tensorrt/creators.cpp")
  target_include_directories(tensorrt_host SYSTEM PRIVATE ${opweld_tensorrt_includes})
  target_link_libraries(tensorrt_host PRIVATE opweld_test_support)
  target_link_options(tensorrt_host PRIVATE LINKER:--export-dynamic-symbol=getInferLibVersion)
  add_dependencies(tensorrt_host demo_ops hosted_ops)
  add_dependencies(opweld_tests tensorrt_host)
  add_test(NAME tensorrt_host COMMAND tensorrt_host)
else()
  add_test(NAME tensorrt_host COMMAND "${CMAKE_COMMAND}" -E echo "no headers: set TENSORRT_ROOT")
  set_tests_properties(tensorrt_host PROPERTIES SKIP_REGULAR_EXPRESSION "no headers")
endif()

add_test(NAME library COMMAND opweld_tests --gtest_filter=-BuiltinKernels.*)
foreach(architecture IN ITEMS 80 86 89 90 100 120)
  add_test(NAME kernels_sm_${architecture} COMMAND opweld_tests --gtest_filter=BuiltinKernels.*/${architecture})
endforeach()
