add_library(gradwire_ir STATIC
  builder.cc
  diagnostic.cc
  ids.cc
  kernel.cc
  kind.cc
  kind_rules.cc
  listing.cc
  operations.cc
  proto.cc
  schema.cc
  sha256.cc
  text.cc)
target_include_directories(gradwire_ir
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(gradwire_ir
  PUBLIC gradwire_proto absl::status absl::statusor absl::strings absl::str_format
         absl::flat_hash_map absl::flat_hash_set
  PRIVATE OpenSSL::Crypto)
