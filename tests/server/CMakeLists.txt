gradwire_test(server_test
  SOURCES cache_test.cc dataset_test.cc factorise_test.cc host_test.cc plan_test.cc
  LIBRARIES test_engine)
