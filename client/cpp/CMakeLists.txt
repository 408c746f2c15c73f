# Expressions need no gRPC, so code that only makes kernels can link this alone.
add_library(gradwire_expressions STATIC expression.cc model.cc model_file.cc)
target_include_directories(gradwire_expressions
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(gradwire_expressions PUBLIC gradwire_ir)

add_library(gradwire_client STATIC
  assembly.cc
  channel.cc
  client.cc
  cluster.cc
  connection.cc
  credentials.cc
  dataset.cc
  evaluate.cc
  events.cc
  failures.cc
  kernel.cc
  likelihood.cc
  names.cc
  seats.cc
  shard.cc
  sharding.cc
  sum.cc
  together.cc
  waiting.cc)
add_library(gradwire::client ALIAS gradwire_client)
target_include_directories(gradwire_client PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(gradwire_client
  PUBLIC gradwire_expressions
  PRIVATE gradwire_grpc absl::cleanup absl::function_ref OpenSSL::Crypto Threads::Threads)
gradwire_reads_grpc_headers(channel.cc)
