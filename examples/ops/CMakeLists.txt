cmake_minimum_required(VERSION 3.25)
project(demo_ops LANGUAGES CXX)

if(NOT TARGET opweld::runtime)
  find_package(opweld REQUIRED)
endif()
opweld_add_pack(demo_ops
  SOURCES pack.cpp add_scalar.cpp circ_pad.cpp inplace_add.cpp masked_mean_pool.cpp non_zero.cpp
    normalize_channels.cpp scaled_rms_norm.cpp swiglu.cpp
  KERNELS add_scalar.cu circ_pad.cu masked_mean_pool.cu non_zero.cu normalize_channels.cu
  ARCHITECTURES 80 86 89 90 100 120)
