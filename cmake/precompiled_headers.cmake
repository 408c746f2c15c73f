# Parses the libraries' headers once for all targets. The ordinary build does without, so that it
# still finds a missing #include.

# ccache would only pass these compiles on.
set(CMAKE_CXX_COMPILER_LAUNCHER "")

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cc CONTENT "")
add_library(precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cc)
target_precompile_headers(precompiled PRIVATE ${CMAKE_CURRENT_LIST_DIR}/precompiled.h)
target_link_libraries(precompiled PRIVATE protobuf::libprotobuf absl::statusor)

# Leaves out what is compiled with options of its own, which a precompiled header must match.
function(gradwire_share_precompiled_headers folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  list(REMOVE_ITEM targets precompiled)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    if(NOT type MATCHES "EXECUTABLE|STATIC_LIBRARY|OBJECT_LIBRARY")
      continue()
    endif()
    target_precompile_headers(${target} REUSE_FROM precompiled)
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
