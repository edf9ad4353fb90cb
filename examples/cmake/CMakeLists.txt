# cmake -S examples/cmake -B build && cmake --build build && build/saxpy
cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES native CACHE STRING "")
project(saxpy CXX CUDA)

add_subdirectory(../../crates/c kernscope)

add_executable(saxpy saxpy.cu)
target_compile_features(saxpy PRIVATE cuda_std_17)
target_link_libraries(saxpy PRIVATE kernscope::kernscope)
