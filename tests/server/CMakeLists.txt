gradwire_test(server_test
  SOURCES cache_test.cc compilation_test.cc dataset_test.cc disk_faults_test.cc factorise_test.cc
          host_tape_test.cc host_test.cc long_sums_test.cc plan_test.cc shared_cache_test.cc
          shared_pass_test.cc stress_test.cc turns_test.cc
  LIBRARIES test_engine)
target_link_options(server_test PRIVATE LINKER:--wrap=mkostemp)  # See disk_faults_test.cc.
