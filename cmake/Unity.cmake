# Most of the time that a file takes to compile goes to the headers and templates that it shares
# with its neighbours. So each top folder's files are compiled as one, and names that are private
# to a file must still be unique in that folder.

# opweld_compile_by_folder(<target> [APART <file>...])
function(opweld_compile_by_folder target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "APART")
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(RELATIVE_PATH source OUTPUT_VARIABLE relative)
    string(REGEX MATCH "^[^/]*" folder "${relative}")
    if(NOT relative IN_LIST arg_APART AND NOT relative MATCHES "^\\.\\.")
      string(MAKE_C_IDENTIFIER "in_${folder}" group)
      set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${OPWELD_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()
