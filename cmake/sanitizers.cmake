# GRADWIRE_SANITIZE. Every finding ends the process. scripts/endure makes these builds.

if(NOT GRADWIRE_SANITIZE)
  return()
elseif(GRADWIRE_SANITIZE STREQUAL "address")
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow)
elseif(GRADWIRE_SANITIZE STREQUAL "thread")
  set(sanitizers -fsanitize=thread)
  # The loader would pick a routine's copy by instrumented code, before TSan has started.
  add_compile_definitions(GRADWIRE_ONE_COPY)
else()
  message(FATAL_ERROR "GRADWIRE_SANITIZE must be address or thread, not ${GRADWIRE_SANITIZE}")
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "GRADWIRE_SANITIZE needs Clang: set CMAKE_CXX_COMPILER")
endif()

add_compile_options(${sanitizers} -fno-sanitize-recover=all -fno-omit-frame-pointer
                    -gline-tables-only)
add_link_options(${sanitizers})
# Clang 18 changed the mangled names of some templates, which Abseil's libraries have in GCC's form.
add_compile_options(-fclang-abi-compat=17)
# An instrumented loop cannot have the vectors that `omp simd` asks for.
add_compile_options(-Wno-pass-failed)
# An index past a vector's size but within its capacity escapes ASan.
add_compile_definitions(_GLIBCXX_ASSERTIONS)
set(CMAKE_CXX_FLAGS_RELEASE -O1)
set(CMAKE_CXX_FLAGS_DEBUG -O0)

if(GRADWIRE_SANITIZE STREQUAL "address")
  set(GRADWIRE_FUZZERS ON)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/precompiled_headers.cmake)
