add_library(gradwire_compiler STATIC
  accumulate.cc
  adjoint_rules.cc
  cancellation.cc
  centres.cc
  checkpoint.cc
  collapse.cc
  complex_math.cc
  cost.cc
  curvature.cc
  differentiate.cc
  exactness.cc
  expand.cc
  expand_solve.cc
  explain.cc
  factorise.cc
  faddeeva.cc
  fold.cc
  form_blocks.cc
  fuse.cc
  graph.cc
  list_schedule.cc
  holds.cc
  host_tape.cc
  interleave.cc
  linear_forms.cc
  long_sums.cc
  moduli.cc
  opcodes.cc
  pieces.cc
  pipeline.cc
  plan.cc
  result.cc
  scalarise.cc
  schedule.cc
  separate.cc
  simplifier.cc
  storage.cc
  tangents.cc
  terms.cc)
target_include_directories(gradwire_compiler PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(gradwire_compiler
  PUBLIC gradwire_ir absl::function_ref absl::inlined_vector
  PRIVATE absl::cleanup)
# For `omp simd`, which asks for vectors and starts no threads.
set_source_files_properties(host_tape.cc PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
