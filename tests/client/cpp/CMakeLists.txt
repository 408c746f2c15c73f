gradwire_test(client_test
  SOURCES access_test.cc client_test.cc expression_test.cc fit_test.cc holds_test.cc
          likelihood_test.cc matrices_test.cc model_file_test.cc recovery_test.cc
          replica_failures_test.cc replicas_test.cc server_process.cc waiting_test.cc wire_test.cc
  LIBRARIES gradwire_client gradwire_grpc GTest::gtest_main)
gradwire_reads_grpc_headers(wire_test.cc)

# A full build makes the server. The tests do not depend on it, so that they can be built alone and
# run against any server, named by the environment variable GRADWIRE_SERVER_BINARY.
target_compile_definitions(client_test PRIVATE GRADWIRE_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
add_dependencies(client_test fit_peak stream_batch)

set_property(SOURCE model_file_test.cc PROPERTY
  COMPILE_DEFINITIONS GRADWIRE_SAVED_MODELS="${PROJECT_SOURCE_DIR}/tests/client/saved_models")

# Python's tests compare what these print.
foreach(name fit_and_print sum_on_replicas)
  add_executable(${name} ${name}.cc)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE gradwire_client)
endforeach()
