file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp support/*.cpp)
add_executable(opweld_tests ${sources})
target_include_directories(opweld_tests PRIVATE .)
target_link_libraries(opweld_tests PRIVATE opweld_tools GTest::gmock)
# Tests take longer to optimise than to run.
target_compile_options(opweld_tests PRIVATE -O0)
add_dependencies(opweld_tests demo_ops)

# Operators that are wrong on purpose, and a second pack for the same process.
opweld_add_pack(broken_ops SOURCES packs/broken.cpp KERNELS packs/broken.cu ARCHITECTURES 80 PTX)
add_dependencies(opweld_tests broken_ops)

add_test(NAME library COMMAND opweld_tests --gtest_filter=-BuiltinKernels.*)
foreach(architecture IN ITEMS 80 86 89 90 100 120)
  add_test(NAME kernels_sm_${architecture} COMMAND opweld_tests --gtest_filter=BuiltinKernels.*/${architecture})
endforeach()
