cmake_minimum_required(VERSION 3.25)
project(existing LANGUAGES CXX)

find_package(opweld REQUIRED)
opweld_add_pack(existing SOURCES pack.cpp KERNELS normalize.cu ARCHITECTURES 80 90 PTX)
