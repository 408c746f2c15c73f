# The calls need no gRPC, so the fuzzers link these alone.
add_library(gradwire_calls STATIC
  dataset_calls.cc
  evaluate_call.cc
  kernel_calls.cc
  lookup.cc
  messages.cc
  status_call.cc
  sum_calls.cc
  unknown_fields.cc)
target_compile_definitions(gradwire_calls PUBLIC GRADWIRE_VERSION="${PROJECT_VERSION}")
target_link_libraries(gradwire_calls PUBLIC gradwire_runtime)

add_library(gradwire_service STATIC
  grpc_server.cc
  listen_address.cc)
target_link_libraries(gradwire_service
  PUBLIC gradwire_calls
  PRIVATE gradwire_grpc gRPC::grpc++_reflection)
