cmake_minimum_required(VERSION 3.25)
project(serve LANGUAGES CXX)

if(NOT TARGET opweld::opweld)
  find_package(opweld REQUIRED)
endif()
add_executable(serve serve.cpp)
target_link_libraries(serve PRIVATE opweld::opweld)
