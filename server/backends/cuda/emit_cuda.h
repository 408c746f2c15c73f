// A plan's loops as CUDA C++. It needs no part of the CUDA Toolkit.

#pragma once

#include <string>
#include <vector>

#include "server/backends/arguments.h"
#include "server/backends/planned_program.h"

namespace gradwire::backends::cuda {

inline constexpr int kThreadsPerBlock = 128;
inline constexpr int kWarpSize = 32;
inline constexpr int kWarpsPerBlock = kThreadsPerBlock / kWarpSize;

// Each loop is a kernel. A block's x is its point, and the blocks along y stride over the events,
// so blocks that start together read the same events and all but one find them in the cache.
//
// Stored columns and scratch memory are cut into tiles of one warp's events, in which each word is
// a run of 32. Neighbouring threads then touch neighbouring words, at constant offsets.
inline constexpr Formal kLoopFormals[] = {
    {"events", Role::kDimension},
    {"stride", Role::kDimension},  // From one result to the next.
    {"columns", Role::kInputTable},
    {"weights", Role::kInput},  // Null if all are 1.
    {"stored", Role::kInput},
    {"uniforms", Role::kInput},  // Point after point.
    {"tables", Role::kInput},
    {"out", Role::kOutput},  // In a sum, each warp's share: by point, then slot, then warp.
    {"scratch", Role::kOutput},
};

// Follows the summing loop, with one block for each slot of each point.
inline constexpr char kReduceName[] = "gw_reduce";
inline constexpr Formal kReduceFormals[] = {
    {"warps", Role::kDimension},
    {"partials", Role::kInput},
    {"totals", Role::kOutput},
};

// Where the loop gives the columns of products, the two kernels of products.cuh follow it.
enum class Job { kPair, kTile };
inline constexpr const char* kJobNames[] = {"gw_pairs", "gw_tiles"};
inline constexpr int kTileSide = 64;
inline constexpr Formal kJobFormals[] = {
    {"events", Role::kDimension},  {"stride", Role::kDimension},
    {"squared", Role::kDimension},  // Nonzero to square the weights.
    {"weights", Role::kInput},     {"values", Role::kInput},
    {"jobs", Role::kInput},        {"out", Role::kOutput},  // By job, and then by block.
};

// What a launch must know of the text.
struct Layout {
  size_t scratch_words = 0;  // For each thread.
  // The summing loop gives its sums in the order that it makes them, and then its bins. This is
  // the place among the totals of each slot.
  std::vector<size_t> slots;
};

struct CudaSource {
  std::string text;
  Layout layout;
};

CudaSource EmitCuda(const compiler::Plan& plan, Use use);

}  // namespace gradwire::backends::cuda
