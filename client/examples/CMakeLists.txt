# Part of gradwire's build, or a project of its own that finds an installed gradwire.
if(NOT TARGET gradwire::client)
  cmake_minimum_required(VERSION 3.22)
  project(gradwire_examples LANGUAGES C CXX)
  find_package(gradwire CONFIG REQUIRED)
endif()

foreach(name fit_peak stream_batch)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE gradwire::client)
endforeach()

# A build with sanitizers has no shared library.
if(TARGET gradwire::shared)
  add_library(mean_plugin MODULE mean_plugin.cc)
  target_link_libraries(mean_plugin PRIVATE gradwire::shared)
endif()

# scripts/install-minuit2 puts one in the build folder.
find_package(Minuit2 6.34 CONFIG QUIET HINTS ${PROJECT_BINARY_DIR}/minuit2)
if(Minuit2_FOUND)
  add_executable(fit_minuit2 fit_minuit2.cc)
  target_link_libraries(fit_minuit2 PRIVATE gradwire::client Minuit2::Minuit2)
else()
  message(STATUS "Minuit2 was not found, so the example fit_minuit2 is left out")
endif()
