add_library(test_engine STATIC engine.cc main.cc)
target_link_libraries(test_engine PUBLIC gradwire_runtime gradwire_expressions GTest::gmock)

add_executable(conformance_test
  factorising_test.cc
  known_values_test.cc
  long_sums_test.cc
  operation_cases.cc
  operations_test.cc
  random_linear_model.cc
  random_model.cc
  random_test.cc
  rules_test.cc
  second_order_test.cc
  sharing_test.cc
  sums_test.cc
  tables_test.cc
  whole_hessian_test.cc)
target_link_libraries(conformance_test PRIVATE test_engine)

function(conformance name filter)
  add_test(NAME conformance_${name} COMMAND conformance_test --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(conformance_${name} PROPERTIES TIMEOUT ${test_seconds})
endfunction()

conformance(cpu "-*/cuda*")
conformance(cuda "*/cuda")
# Where a backend is not to be had, all of its tests are skipped, and otherwise none is.
set(all_skipped SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests.*SKIPPED")
set_tests_properties(conformance_cuda PROPERTIES ${all_skipped})

# Emulation takes longer than all the other tests together, so it is cut into shards that go first.
foreach(shard 0 1)
  conformance(cuda_emulated_${shard} "*/cuda_emulated")
  set(test conformance_cuda_emulated_${shard})
  if(NOT TARGET emulated_cuda)
    set_tests_properties(${test} PROPERTIES ${all_skipped})
    continue()
  endif()
  add_dependencies(conformance_test emulated_cuda emulated_nvrtc)
  set_tests_properties(${test} PROPERTIES
    COST 1000
    ENVIRONMENT "GRADWIRE_REQUIRE_BACKEND=cuda_emulated;GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${shard}"
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/emulator)
endforeach()
