# The libraries, the command, the headers and the package that find_package(opweld) reads.
include(CMakePackageConfigHelpers)

set(package_folder lib/cmake/opweld)
install(TARGETS opweld opweld_runtime opweld_c opweld_cli EXPORT opweld
  ARCHIVE DESTINATION lib LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
configure_file(cmake/opweld.pc.in package/opweld.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/package/opweld.pc" DESTINATION lib/pkgconfig)
install(DIRECTORY include/opweld DESTINATION include)
# The C API's header needs DLPack's. This copy is searched last, so that a program's own one wins.
install(FILES "${OPWELD_libdlpack-dev_INCLUDE}/dlpack/dlpack.h" DESTINATION lib/opweld/include/dlpack)
target_compile_options(opweld_c INTERFACE
  "$<INSTALL_INTERFACE:$<$<COMPILE_LANGUAGE:C,CXX>:-idirafter$<INSTALL_PREFIX>/lib/opweld/include>>")
set(adapters ${package_folder}/adapters)
install(DIRECTORY src/hosts/tensorrt DESTINATION ${adapters}/hosts)
install(FILES src/hosts/hosted.hpp src/hosts/node.hpp src/hosts/plugin.hpp DESTINATION ${adapters}/hosts)
install(FILES src/core/dim/dim_lowering.hpp DESTINATION ${adapters}/core/dim)
install(EXPORT opweld NAMESPACE opweld:: FILE opweldTargets.cmake DESTINATION ${package_folder})
configure_file(cmake/opweldConfig.cmake.in package/opweldConfig.cmake @ONLY)
write_basic_package_version_file(package/opweldConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/OpweldCuda.cmake cmake/OpweldHosts.cmake cmake/OpweldPack.cmake cmake/pack_bundle.cpp.in
  cmake/pack_exports.map "${PROJECT_BINARY_DIR}/package/opweldConfig.cmake"
  "${PROJECT_BINARY_DIR}/package/opweldConfigVersion.cmake" DESTINATION ${package_folder})
install(DIRECTORY cmake/frozen DESTINATION ${package_folder})
