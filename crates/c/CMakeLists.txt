# add_subdirectory() this folder for the target kernscope::kernscope. Cargo builds the library,
# unless KERNSCOPE_LIBRARY names one that is built already.
cmake_minimum_required(VERSION 3.18)
project(kernscope NONE)

set(KERNSCOPE_LIBRARY "" CACHE FILEPATH "A libkernscope_c.so to use instead of building one")
add_library(kernscope::kernscope SHARED IMPORTED GLOBAL)
set(library "${KERNSCOPE_LIBRARY}")
if(NOT library)
  find_program(CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" REQUIRED)
  set(library "${CMAKE_CURRENT_BINARY_DIR}/release/libkernscope_c.so")
  add_custom_target(kernscope_cargo
    COMMAND "${CARGO}" build --release --locked --manifest-path "${CMAKE_CURRENT_SOURCE_DIR}/Cargo.toml"
            --target-dir "${CMAKE_CURRENT_BINARY_DIR}"
    BYPRODUCTS "${library}" USES_TERMINAL VERBATIM)
  add_dependencies(kernscope::kernscope kernscope_cargo)
endif()
set_target_properties(kernscope::kernscope PROPERTIES
  IMPORTED_LOCATION "${library}"
  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_SOURCE_DIR}/include")
