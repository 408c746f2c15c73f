cmake_minimum_required(VERSION 3.22)
project(gradwire VERSION 0.1.0 LANGUAGES C CXX)

option(GRADWIRE_TESTS "Build the tests" ON)
option(GRADWIRE_CUDA "Build the CUDA backend if the CUDA Toolkit's headers are found" ON)
option(GRADWIRE_WERROR "Treat warnings as errors" OFF)
set(GRADWIRE_SANITIZE "" CACHE STRING "address (with UBSan and the fuzzers) or thread; needs Clang")

include(cmake/toolchain.cmake)
include(cmake/sanitizers.cmake)
include(cmake/embed_text.cmake)

add_subdirectory(proto)
add_subdirectory(ir)
add_subdirectory(client/cpp)
add_subdirectory(client/examples)
add_subdirectory(server)
include(cmake/install.cmake)

if(GRADWIRE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
