// Sorts a graph's values by how often they must be computed.
//
// A fit changes parameters thousands of times and events never, so a value that reads only events
// is worth storing, and one that reads only parameters is worth lifting out of the event loop.

#pragma once

#include <span>
#include <string>
#include <vector>

#include "server/compiler/graph.h"
#include "server/compiler/host_tape.h"
#include "server/compiler/products.h"
#include "server/compiler/storage.h"

namespace gradwire::compiler {

// A loop over events. Only `body` is compiled.
struct Loop {
  Graph uniforms;  // Parameters to the kUniform leaves of the body. It runs on the host.
  Graph body;
  HostTape uniforms_tape{uniforms};
};

struct Plan {
  // Its outputs are the kStored leaves of `per_event`. It reads no free parameter, and is empty
  // unless this is a sum.
  Loop per_dataset;
  // Its outputs are each event's result, or the columns of `blocks`. In a sum they are what each
  // event adds to each of the sums, the columns of `loop_blocks`, and then the scatters, and it
  // must not be run on an event of weight 0.
  Loop per_event;
  // What a summing loop fills at each point, under weights of 1. They index its columns alone. The
  // totals are their words, the sums, and then the bins of the scatters.
  std::vector<Block> loop_blocks;
  size_t loop_columns = 0;
  size_t scatter_count = 0, bin_count = 0;
  // In a sum: totals and parameters to the result. It runs on the host.
  Graph after_sum;
  HostTape after_sum_tape;

  // How many rows the Hessian has, or zero if none is asked for.
  size_t hessian_rows = 0;
  // Whether one pass gives all of them. A point then has no direction, and `after_sum` gives the
  // value, the gradient and then the kUniform leaves of `per_row`. That takes a unit vector for its
  // kFree leaves, and gives a row.
  bool whole_hessian = false;
  Graph per_row;
  HostTape per_row_tape;
  size_t head_parts = 0;  // Of the value and the gradient.

  std::vector<double> tables;

  // What a use that gives products returns, or what `after_sum` reads if the sum is factorised.
  std::vector<Block> blocks;
  size_t centre_count = 0;  // As centres.h says.
  bool squares_weights = false;
  // Whether a result that is not finite must be computed again, with Use::as_written.
  bool rewritten = false;
  bool by_terms = false;  // As long_sums.h says.
  // Where a sum of values stays in the loop: the free parameters that keep it there, by position.
  std::vector<uint32_t> obstacles;

  bool factorised() const { return !blocks.empty() && !after_sum.outputs.empty(); }
  size_t stored_count() const { return per_dataset.body.outputs.size(); }
  size_t sum_count() const { return per_event.body.outputs.size() - loop_columns - scatter_count; }
  size_t total_count() const { return Words(loop_blocks) + sum_count() + bin_count; }
  size_t SizeInBytes() const;
};

// What the outputs of a graph stand for: the parts of a result, and then any columns.
struct Shape {
  bool is_sum = false;
  std::vector<Block> loop_blocks;
  size_t loop_columns = 0;
  // For a whole Hessian. The last `row_parts` of the result are its product with a direction.
  size_t free_count = 0, row_parts = 0;
};

// `graph` must have no compounds.
Plan MakePlan(const Graph& graph, Shape shape, Costs costs);

// The words for the kUniform leaves of one of the plan's loops.
std::vector<double> Uniforms(const Plan& plan, const Loop& loop, std::span<const double> fixed,
                             std::span<const double> free);

// Equal for two plans of one kernel only if they store the same columns.
std::string StorageKey(const Plan& plan);

}  // namespace gradwire::compiler
