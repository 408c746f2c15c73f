find_package(spdlog CONFIG REQUIRED)

add_library(gradwire_runtime STATIC
  compilation.cc
  compile_memory.cc
  compile_process.cc
  dataset.cc
  dataset_store.cc
  dataset_writer.cc
  derivation.cc
  disk_cache.cc
  evaluation.cc
  event_source.cc
  file.cc
  invalid_events.cc
  kernel_cache.cc
  log.cc
  memory_budget.cc
  memory_plan.cc
  poisson_counts.cc
  released_datasets.cc
  runtime.cc
  shared_cache.cc
  summation.cc
  term_sum.cc
  upload.cc)
target_link_libraries(gradwire_runtime
  PUBLIC gradwire_backends absl::function_ref
  PRIVATE absl::cleanup absl::hash spdlog::spdlog)
