cmake_minimum_required(VERSION 3.25)
project(demo_ops LANGUAGES CXX)

if(NOT TARGET opweld::runtime)
  find_package(opweld REQUIRED)
endif()
opweld_add_pack(demo_ops
  SOURCES pack.cpp masked_mean_pool.cpp
  KERNELS masked_mean_pool.cu
  ARCHITECTURES 80 86 89 90 100 120)
