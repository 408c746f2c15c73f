# Parses the libraries' headers once for all targets. The ordinary build does without, so that it
# still finds a missing #include.

# ccache would only pass these compiles on.
set(CMAKE_CXX_COMPILER_LAUNCHER "")

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cc CONTENT "")
foreach(target precompiled precompiled_for_grpc)
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/precompiled.cc)
  target_precompile_headers(${target} PRIVATE ${CMAKE_CURRENT_LIST_DIR}/precompiled.h)
  target_link_libraries(${target} PRIVATE protobuf::libprotobuf absl::statusor)
endforeach()
# It brings -pthread, which a precompiled header must match.
target_link_libraries(precompiled_for_grpc PRIVATE gRPC::grpc++)

# Leaves out what is compiled with options of its own, which a precompiled header must match.
function(gradwire_share_precompiled_headers folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  list(REMOVE_ITEM targets precompiled precompiled_for_grpc)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(NOT type MATCHES "EXECUTABLE|STATIC_LIBRARY|OBJECT_LIBRARY")
      continue()
    endif()
    get_target_property(libraries ${target} LINK_LIBRARIES)
    if(libraries MATCHES "gRPC::|gradwire_grpc")
      target_precompile_headers(${target} REUSE_FROM precompiled_for_grpc)
    else()
      target_precompile_headers(${target} REUSE_FROM precompiled)
    endif()
    get_target_property(sources ${target} SOURCES)
    foreach(source ${sources})
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
      get_source_file_property(options ${source} DIRECTORY ${folder} COMPILE_OPTIONS)
      if(options)
        set_property(SOURCE ${source} DIRECTORY ${folder} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
      endif()
    endforeach()
  endforeach()
  get_directory_property(subfolders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(subfolder ${subfolders})
    gradwire_share_precompiled_headers(${subfolder})
  endforeach()
endfunction()

cmake_language(DEFER CALL gradwire_share_precompiled_headers ${PROJECT_SOURCE_DIR})
