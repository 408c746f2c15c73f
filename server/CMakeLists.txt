# One target a layer, each linking only the one below, so that a dependency cannot point upward.
add_subdirectory(compiler)
add_subdirectory(backends)
add_subdirectory(runtime)
add_subdirectory(fit)
add_subdirectory(service)

add_executable(gradwire-server main.cc runtime_flags.cc service_flags.cc)
target_link_libraries(gradwire-server PRIVATE gradwire_service absl::flags absl::flags_parse)
