add_executable(obedient obedient.cc)
target_link_libraries(obedient PRIVATE gradwire_client)
