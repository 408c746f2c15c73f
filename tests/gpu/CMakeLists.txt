target_sources(conformance_test PRIVATE batches_test.cc reciprocal_test.cc shapes_test.cc)

add_executable(latency latency.cc)
target_link_libraries(latency PRIVATE test_engine)

function(add_test_on_emulated_gpus name devices mebibytes)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE test_engine emulated_cuda)
  add_dependencies(${name} emulated_nvrtc)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT ${test_seconds})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "GRADWIRE_EMULATED_DEVICES=${devices};GRADWIRE_EMULATED_MEMORY_MIB=${mebibytes}"
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/emulator)
endfunction()

if(TARGET emulated_cuda)
  add_test_on_emulated_gpus(devices_test 3 4)
  add_test_on_emulated_gpus(launches_test 1 64)
  add_test_on_emulated_gpus(passes_test 3 4)
  add_test_on_emulated_gpus(workspaces_test 2 4)
endif()
