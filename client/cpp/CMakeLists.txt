# Expressions need no gRPC, so code that only makes kernels can link this alone.
add_library(gradwire_expressions STATIC expression.cc model.cc model_file.cc)
target_include_directories(gradwire_expressions PUBLIC include PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(gradwire_expressions PUBLIC gradwire_ir)

add_library(gradwire_client STATIC
  assembly.cc
  client.cc
  connection.cc
  dataset.cc
  evaluate.cc
  events.cc
  kernel.cc
  likelihood.cc
  sum.cc)
target_include_directories(gradwire_client PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(gradwire_client
  PUBLIC gradwire_expressions
  PRIVATE gradwire_grpc absl::function_ref)
