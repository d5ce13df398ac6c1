# A program on Bitraster's C++ library. docs/building.md says how to install that.

cmake_minimum_required(VERSION 3.31)
project(triangle LANGUAGES CXX)

find_package(bitraster 0.1.0 REQUIRED)

add_executable(triangle triangle.cc)
target_link_libraries(triangle PRIVATE bitraster::core)
