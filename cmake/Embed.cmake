# cmake -DINPUT=attention.cu -DOUTPUT=attention.cu.hpp -P: the text as `embedded::attention_cu`.
file(READ "${INPUT}" text)
cmake_path(GET INPUT FILENAME name)
string(MAKE_C_IDENTIFIER "${name}" name)
file(WRITE "${OUTPUT}" "#pragma once\n#include <string_view>\nnamespace opweld::embedded {
inline constexpr std::string_view ${name} = R\"embedded(${text})embedded\";\n}\n")
