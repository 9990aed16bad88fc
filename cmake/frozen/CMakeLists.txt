# What `python -m opweld.build` links. The build folder has frozen.bundle, which holds the operators.
cmake_minimum_required(VERSION 3.25)
project(frozen LANGUAGES CXX)
find_package(opweld REQUIRED)

configure_file(frozen.cpp.in frozen.cpp @ONLY)
add_library(frozen SHARED "${PROJECT_BINARY_DIR}/frozen.cpp")
set_target_properties(frozen PROPERTIES CXX_VISIBILITY_PRESET hidden NO_SONAME ON)
_opweld_add_hosts(frozen ${HOSTS})
_opweld_link_pack(frozen "${PROJECT_BINARY_DIR}/frozen.bundle")
