# cmake -DROOT=... -DVERSION=... -DOUTPUT=... -P: defines what src/core/version.hpp declares.
file(GLOB_RECURSE files "${ROOT}/src/*" "${ROOT}/include/*")
set(digests "")
foreach(file IN LISTS files)
  file(MD5 "${file}" digest)
  string(APPEND digests "${digest}")
endforeach()
string(MD5 digest "${digests}")
file(WRITE "${OUTPUT}" "#include \"core/version.hpp\"
std::string_view opweld::version() { return \"${VERSION}\"; }
std::string_view opweld::source_digest() { return \"${digest}\"; }\n")
