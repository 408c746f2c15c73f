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
  // Its outputs are each event's result or, in a sum, what each event adds to each kTotal, or
  // the columns of `blocks`. In a sum it must not be run on an event of weight 0.
  Loop per_event;
  // In a sum: totals and parameters to the result. It runs on the host.
  Graph after_sum;
  HostTape after_sum_tape;
  std::vector<double> tables;

  // What a use that gives products returns, or what `after_sum` reads if the sum is factorised.
  std::vector<Block> blocks;
  bool squares_weights = false;
  // Whether a result that is not finite must be computed again, with Use::as_written.
  bool rewritten = false;
  bool by_terms = false;  // As long_sums.h says.
  // Where a sum of values stays in the loop: the free parameters that keep it there, by position.
  std::vector<uint32_t> obstacles;

  bool factorised() const { return !blocks.empty() && !after_sum.outputs.empty(); }
  size_t stored_count() const { return per_dataset.body.outputs.size(); }
  size_t SizeInBytes() const;
};

// `graph` must have no compounds.
Plan MakePlan(const Graph& graph, bool is_sum, Costs costs);

// The words for the kUniform leaves of one of the plan's loops.
std::vector<double> Uniforms(const Plan& plan, const Loop& loop, std::span<const double> fixed,
                             std::span<const double> free);

// The result of a sum.
std::vector<double> AfterSum(const Plan& plan, std::span<const double> fixed,
                             std::span<const double> free, std::span<const double> totals,
                             std::span<const double> products);

// Equal for two plans of one kernel only if they store the same columns.
std::string StorageKey(const Plan& plan);

}  // namespace gradwire::compiler
