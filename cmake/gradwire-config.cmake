# find_package(gradwire) gives gradwire::client, the same as a shared library in gradwire::shared,
# and gradwire::expressions, which needs no gRPC.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(absl CONFIG)
find_dependency(OpenSSL COMPONENTS Crypto)
# Debian's Protobuf has no package config; newer ones need theirs, for Abseil.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_dependency(Protobuf MODULE)
endif()
find_dependency(gRPC CONFIG)

include(${CMAKE_CURRENT_LIST_DIR}/gradwire-targets.cmake)
