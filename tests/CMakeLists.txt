if(GRADWIRE_SANITIZE)
  # GoogleTest's targets define a macro that its precompiled header has already set.
  add_compile_options(-Wno-macro-redefined)
endif()

find_package(GTest CONFIG REQUIRED)

# Tests are many and small: building them is what takes the time.
if(NOT GRADWIRE_SANITIZE)
  add_compile_options(-O1)
endif()

# The time limit of each test, so that one that hangs fails. Sanitizers slow a test several times.
if(GRADWIRE_SANITIZE)
  set(test_seconds 7200)
else()
  set(test_seconds 1800)
endif()

# gradwire_test(name SOURCES ... LIBRARIES ...) builds bin/name and registers it with CTest.
function(gradwire_test name)
  cmake_parse_arguments(TEST "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${TEST_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${TEST_LIBRARIES} GTest::gmock GTest::gtest)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT ${test_seconds})
endfunction()

add_subdirectory(ir)
add_subdirectory(client/cpp)
add_subdirectory(network)
add_subdirectory(emulator)
add_subdirectory(conformance)
add_subdirectory(gpu)
add_subdirectory(server)
add_subdirectory(fuzz)
