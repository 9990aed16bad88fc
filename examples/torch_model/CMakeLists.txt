cmake_minimum_required(VERSION 3.25)
project(run LANGUAGES CXX)

find_package(opweld REQUIRED)
add_executable(run run.cpp)
target_link_libraries(run PRIVATE opweld::opweld)
