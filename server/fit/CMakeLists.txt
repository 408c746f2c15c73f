find_package(Eigen3 CONFIG REQUIRED)

add_library(gradwire_fit STATIC
  chain_rule.cc
  descent.cc
  differences.cc
  draws.cc
  errors.cc
  likelihood.cc
  likelihood_sums.cc
  local_sums.cc
  matrix.cc
  minimise.cc
  objective.cc
  quasi_newton.cc
  scheduler.cc
  simulation_size.cc
  spikes.cc
  studies.cc
  sums.cc
  trust_region.cc
  verdict.cc)
target_link_libraries(gradwire_fit PUBLIC gradwire_runtime PRIVATE Eigen3::Eigen)
# Eigen checks every index unless this is set.
set_property(SOURCE matrix.cc APPEND PROPERTY COMPILE_DEFINITIONS EIGEN_NO_DEBUG)
