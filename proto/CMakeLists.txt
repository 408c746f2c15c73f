set(out ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${out})

set(protos "")
set(messages "")
foreach(name kernel error data fit service model)
  list(APPEND protos ${CMAKE_CURRENT_SOURCE_DIR}/gradwire/v1/${name}.proto)
  list(APPEND messages ${out}/gradwire/v1/${name}.pb.cc ${out}/gradwire/v1/${name}.pb.h)
endforeach()
set(stubs ${out}/gradwire/v1/service.grpc.pb.cc ${out}/gradwire/v1/service.grpc.pb.h)

add_custom_command(
  OUTPUT ${messages} ${stubs}
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${out} --grpc_out=${out}
          --experimental_allow_proto3_optional
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${protos}
  DEPENDS ${protos})

# Two targets, so that code which needs only the messages does not link gRPC.
add_library(gradwire_proto STATIC ${messages})
target_include_directories(gradwire_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
target_link_libraries(gradwire_proto PUBLIC protobuf::libprotobuf)
target_compile_options(gradwire_proto PRIVATE -w)

add_library(gradwire_grpc STATIC ${stubs})
target_link_libraries(gradwire_grpc PUBLIC gradwire_proto gRPC::grpc++)
gradwire_reads_grpc_headers(${stubs})
target_compile_options(gradwire_grpc PRIVATE -w)
