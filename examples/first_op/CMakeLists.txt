cmake_minimum_required(VERSION 3.25)
project(mine LANGUAGES CXX)

find_package(opweld REQUIRED)
opweld_add_pack(mine SOURCES scale.cpp KERNELS scale.cu)
