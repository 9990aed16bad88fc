cmake_minimum_required(VERSION 3.25)
project(detect LANGUAGES CXX)

if(NOT TARGET opweld::opweld)
  find_package(opweld REQUIRED)
endif()
add_executable(detect detect.cpp)
target_link_libraries(detect PRIVATE opweld::opweld)
