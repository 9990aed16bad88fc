include_guard(GLOBAL)
include("${CMAKE_CURRENT_LIST_DIR}/OpweldHosts.cmake")

# Links `target` as a pack that carries the file `bundle`, or no bundle if that is empty.
function(_opweld_link_pack target bundle)
  set(source "${CMAKE_CURRENT_BINARY_DIR}/${target}.bundle.cpp")
  set(content "")
  if(bundle)
    set(content ".incbin \"${bundle}\"")
    set_source_files_properties("${source}" PROPERTIES OBJECT_DEPENDS "${bundle}")
  endif()
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/pack_bundle.cpp.in" "${source}" @ONLY)
  target_sources(${target} PRIVATE "${source}")
  target_link_libraries(${target} PRIVATE opweld::runtime)
  # Its threads and kernels outlive a host's dlclose.
  target_link_options(${target} PRIVATE LINKER:--undefined=opweld_pack LINKER:--gc-sections
    LINKER:-z,nodelete LINKER:--undefined-version
    "LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/pack_exports.map" LINKER:-z,defs)
endfunction()

# opweld_add_pack(<target> SOURCES <file>... [KERNELS <file.cu>...] [ARCHITECTURES <number>...]
#                 [PTX] [HOSTS <name>...])
#
# Builds lib<target>.so. The sources are linked twice: first alone, so that `opweld bundle` can ask
# the declarations which kernels they launch, and then with those kernels.
function(opweld_add_pack target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "PTX" "" "SOURCES;KERNELS;ARCHITECTURES;HOSTS")
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "opweld_add_pack: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  if(NOT arg_SOURCES)
    message(FATAL_ERROR "opweld_add_pack: SOURCES is required")
  endif()
  if(NOT arg_ARCHITECTURES)
    set(arg_ARCHITECTURES 80 86 89 90 100 120)
  endif()

  add_library(${target} SHARED)
  _opweld_add_hosts(${target} ${arg_HOSTS})
  add_library(${target}.objects OBJECT ${arg_SOURCES})
  set_target_properties(${target}.objects PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  # What the user sets on the pack reaches its sources.
  foreach(property IN ITEMS INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS)
    set_property(TARGET ${target}.objects PROPERTY ${property} "$<TARGET_PROPERTY:${target},${property}>")
  endforeach()
  target_link_libraries(${target}.objects PRIVATE opweld::runtime)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}.objects>)

  get_property(has_cuda GLOBAL PROPERTY OPWELD_HAS_CUDA)
  if(NOT has_cuda)
    message(STATUS "${target}: opweld was built without CUDA, so this pack is CPU-only")
    _opweld_link_pack(${target} "")
    return()
  endif()

  add_library(${target}.probe MODULE $<TARGET_OBJECTS:${target}.objects>)
  _opweld_link_pack(${target}.probe "")
  # The probe must load where there is no driver, so it leaves the driver's symbols open.
  target_link_libraries(${target}.probe PRIVATE
    "$<FILTER:$<TARGET_PROPERTY:${target},LINK_LIBRARIES>,EXCLUDE,cuda_driver|libcuda\\.so|^::@>")
  target_link_options(${target}.probe PRIVATE LINKER:-z,undefs LINKER:-z,lazy)
  set_target_properties(${target}.probe PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles")

  list(TRANSFORM arg_KERNELS PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/" REGEX "^[^/]")
  list(JOIN arg_ARCHITECTURES "," architectures)
  set(options --architectures ${architectures})
  if(arg_PTX)
    list(APPEND options --ptx)
  endif()
  _opweld_cuda_root(toolkit searched cuda_fp16.h)
  if(NOT toolkit)
    message(FATAL_ERROR "opweld_add_pack: no CUDA toolkit (include/cuda_fp16.h) in: ${searched}\n"
      "Set CUDAToolkit_ROOT, or pip install 'opweld[producer]'.")
  endif()
  set(includes "$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>")
  set(defines "$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>")
  set(bundle "${CMAKE_CURRENT_BINARY_DIR}/${target}.bundle")
  add_custom_command(OUTPUT "${bundle}"
    COMMAND opweld::cli bundle ${arg_KERNELS} --pack $<TARGET_FILE:${target}.probe> ${options}
      --toolkit "${toolkit}" --output "${bundle}" --depfile "${bundle}.d"
      "$<$<BOOL:${includes}>:-I$<JOIN:${includes},;-I>>" "$<$<BOOL:${defines}>:-D$<JOIN:${defines},;-D>>"
    DEPENDS opweld::cli ${target}.probe ${arg_KERNELS}
    DEPFILE "${bundle}.d"
    COMMENT "Compiling the kernels of ${target}"
    COMMAND_EXPAND_LISTS VERBATIM)
  _opweld_link_pack(${target} "${bundle}")
endfunction()
