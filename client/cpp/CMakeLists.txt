# Expressions need no gRPC, so code that only makes kernels can link this alone.
add_library(gradwire_expressions STATIC
  constraint.cc expression.cc model.cc model_file.cc parameters.cc quadrature.cc standard_form.cc)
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
  dealer.cc
  description.cc
  evaluate.cc
  events.cc
  failures.cc
  fit.cc
  fit_many.cc
  fitter.cc
  kernel.cc
  likelihood.cc
  likelihood_values.cc
  limits.cc
  loose_likelihood.cc
  names.cc
  outcomes.cc
  parcels.cc
  profile.cc
  ranged_samples.cc
  relay.cc
  seats.cc
  shard.cc
  sharding.cc
  solutions.cc
  sum.cc
  tester.cc
  together.cc
  toys.cc
  waiting.cc)
add_library(gradwire::client ALIAS gradwire_client)
target_include_directories(gradwire_client PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(gradwire_client
  PUBLIC gradwire_expressions
  PRIVATE gradwire_grpc absl::cleanup absl::function_ref OpenSSL::Crypto Threads::Threads)
gradwire_reads_grpc_headers(channel.cc)

# The sanitizers' precompiled headers would not match position-independent code.
if(GRADWIRE_SANITIZE)
  return()
endif()

# The same objects as one shared library, for plug-ins and interpreters.
add_library(gradwire_shared SHARED)
add_library(gradwire::shared ALIAS gradwire_shared)
foreach(name client expressions ir grpc proto)
  set_target_properties(gradwire_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  # Or position-independent code would inline no exported function, in the server either.
  target_compile_options(gradwire_${name} PRIVATE -fno-semantic-interposition)
  target_sources(gradwire_shared PRIVATE $<TARGET_OBJECTS:gradwire_${name}>)
endforeach()
# Options and results gain fields from one minor version to the next.
set_target_properties(gradwire_shared PROPERTIES
  OUTPUT_NAME gradwire
  LINKER_LANGUAGE CXX
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_include_directories(gradwire_shared INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/ir/include>)
target_link_libraries(gradwire_shared
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::flat_hash_set
  PRIVATE absl::flat_hash_map gRPC::grpc++ protobuf::libprotobuf OpenSSL::Crypto Threads::Threads)
# It is never unloaded: gRPC's threads outlive a plug-in, and Protobuf aborts if the same messages
# are registered twice.
target_link_options(gradwire_shared PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)
