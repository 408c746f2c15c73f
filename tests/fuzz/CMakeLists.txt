# Only Clang can link the fuzzers. Any other build just lists their sources, for clang-tidy.
function(fuzzer name)
  cmake_parse_arguments(FUZZER "" "" "SOURCES;LIBRARIES" ${ARGN})
  if(GRADWIRE_FUZZERS)
    add_executable(fuzz_${name} ${FUZZER_SOURCES})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT EXCLUDE_FROM_ALL ${FUZZER_SOURCES})
  endif()
  target_link_libraries(fuzz_${name} PRIVATE fuzz_inputs ${FUZZER_LIBRARIES})
endfunction()

add_library(fuzz_inputs STATIC EXCLUDE_FROM_ALL
  choices.cc damage.cc make_kernel.cc make_requests.cc)
target_include_directories(fuzz_inputs PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fuzz_inputs PUBLIC gradwire_ir)

fuzzer(requests SOURCES requests.cc LIBRARIES gradwire_calls)
fuzzer(kernels SOURCES kernels.cc LIBRARIES gradwire_backends)
fuzzer(cache SOURCES cache.cc LIBRARIES gradwire_runtime)

get_directory_property(llvm_headers
  DIRECTORY ${PROJECT_SOURCE_DIR}/server/backends DEFINITION LLVM_INCLUDE_DIRS)
target_include_directories(fuzz_kernels SYSTEM PRIVATE ${llvm_headers})
