# A wheel for Python 3.12 or later asks for the stable ABI's component. Without it, nanobind ignores
# STABLE_ABI and builds for this Python alone.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_link_libraries(_core PRIVATE opweld_tools)
opweld_compile_by_folder(_core)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

# Outside a wheel, the module goes beside the sources, so that this folder can be imported.
set(folder "${CMAKE_CURRENT_SOURCE_DIR}/opweld")
if(SKBUILD)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}")
  install(TARGETS _core DESTINATION .)
  install(FILES "${folder}/_core.pyi" DESTINATION .)
endif()
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${folder}")
nanobind_add_stub(_core_stub MODULE _core OUTPUT "${folder}/_core.pyi" PYTHON_PATH "${folder}"
  DEPENDS _core stub_patterns.txt PATTERN_FILE "${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt")

# A checkout's package holds the command, the headers and the libraries too, as a wheel's does.
if(NOT SKBUILD)
  add_custom_command(OUTPUT installed.stamp VERBATIM
    COMMAND "${CMAKE_COMMAND}" --install "${PROJECT_BINARY_DIR}" --prefix "${folder}" --strip
    COMMAND "${CMAKE_COMMAND}" -E touch installed.stamp
    DEPENDS opweld opweld_runtime opweld_c opweld_cli)
  add_custom_target(opweld_package ALL DEPENDS installed.stamp)
endif()
