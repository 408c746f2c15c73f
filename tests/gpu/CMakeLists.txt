target_sources(conformance_test PRIVATE shapes_test.cc)

add_executable(latency latency.cc)
target_link_libraries(latency PRIVATE test_engine)

if(TARGET emulated_cuda)
  add_executable(devices_test devices_test.cc)
  target_link_libraries(devices_test PRIVATE test_engine emulated_cuda)
  add_dependencies(devices_test emulated_nvrtc)
  add_test(NAME devices_test COMMAND devices_test --gtest_brief=1)
  set_tests_properties(devices_test PROPERTIES
    ENVIRONMENT "GRADWIRE_EMULATED_DEVICES=3;GRADWIRE_EMULATED_MEMORY_MIB=4"
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/emulator)
endif()
