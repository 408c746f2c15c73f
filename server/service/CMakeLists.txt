# The calls need no gRPC, so the fuzzers link these alone.
add_library(gradwire_calls STATIC
  dataset_calls.cc
  evaluate_call.cc
  fit_calls.cc
  histogram.cc
  kernel_calls.cc
  list_entries.cc
  lookup.cc
  messages.cc
  relay.cc
  status_call.cc
  sum_calls.cc
  unknown_fields.cc)
target_compile_definitions(gradwire_calls PUBLIC GRADWIRE_VERSION="${PROJECT_VERSION}")
target_link_libraries(gradwire_calls PUBLIC gradwire_fit)

# Its CMake package would also need cURL, for a part that is not used.
find_package(PkgConfig REQUIRED)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-pull)

add_library(gradwire_service STATIC
  admission.cc
  authentication.cc
  grpc_server.cc
  grpc_service.cc
  library_logs.cc
  listen_address.cc
  metrics.cc
  peer_user.cc
  secret_file.cc
  tls.cc
  tokens.cc)
target_link_libraries(gradwire_service
  PUBLIC gradwire_calls
  PRIVATE absl::cleanup absl::random_random gRPC::grpc++ gRPC::grpc++_reflection OpenSSL::Crypto
          PkgConfig::PROMETHEUS)
gradwire_reads_grpc_headers(grpc_server.cc grpc_service.cc library_logs.cc)
