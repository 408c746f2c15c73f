# What `cmake --install` and CPack deliver: the server, and the C++ client with its package config.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Libraries from outside the system's folders, such as conda's, are still found once installed.
set_target_properties(gradwire-server PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS gradwire-server COMPONENT server)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT server)

set(libraries client expressions ir grpc proto)
if(TARGET gradwire_shared)
  set_target_properties(gradwire_shared PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  list(APPEND libraries shared)
endif()
foreach(name ${libraries})
  set_target_properties(gradwire_${name} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(gradwire_${name} INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
  install(TARGETS gradwire_${name} EXPORT gradwire
    ARCHIVE COMPONENT client
    LIBRARY COMPONENT client
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()
install(DIRECTORY client/cpp/include/ ir/include/ ${PROJECT_BINARY_DIR}/generated/
  TYPE INCLUDE COMPONENT client FILES_MATCHING PATTERN *.h)
install(DIRECTORY proto/gradwire TYPE INCLUDE COMPONENT client)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/gradwire)
install(EXPORT gradwire NAMESPACE gradwire:: FILE gradwire-targets.cmake
  DESTINATION ${config_folder} COMPONENT client)
# A release keeps every earlier one's programs working.
write_basic_package_version_file(gradwire-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/gradwire-config.cmake ${PROJECT_BINARY_DIR}/gradwire-config-version.cmake
  DESTINATION ${config_folder} COMPONENT client)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The gradwire project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Likelihood and gradient server for particle physics")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The server, and the C++ client's libraries and headers.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
  "libabsl-dev, libgrpc++-dev, libprotobuf-dev, libssl-dev, protobuf-compiler-grpc")
include(CPack)
