cmake_minimum_required(VERSION 3.25)
project(embedder LANGUAGES CXX)
find_package(opweld REQUIRED)

opweld_add_pack(embedder_ops SOURCES ops.cpp)
install(TARGETS embedder_ops LIBRARY DESTINATION embedder)
