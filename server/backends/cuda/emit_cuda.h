// A plan's loops as CUDA C++. It needs no part of the CUDA Toolkit.

#pragma once

#include <array>
#include <string>
#include <vector>

#include "server/backends/arguments.h"
#include "server/backends/planned_program.h"

namespace gradwire::backends::cuda {

inline constexpr int kThreadsPerBlock = 128;
inline constexpr int kWarpSize = 32;
inline constexpr int kWarpsPerBlock = kThreadsPerBlock / kWarpSize;

// Each loop is a kernel. It makes any number of sweeps, each over a run of one chunk's events at
// one point. A block's x is its sweep, and the blocks along y stride over the events, so blocks
// that start together on one chunk read the same events and all but one find them in the cache.
//
// Stored columns and scratch memory are cut into tiles of one warp's events, in which each word is
// a run of 32. Neighbouring threads then touch neighbouring words, at constant offsets.
//
// A sweep is the first kSweepWords of these. A lone one comes as the arguments, which spares a step
// the copy of a table.
inline constexpr size_t kSweepWords = 8;
inline constexpr Formal kLoopFormals[] = {
    {"begin", Role::kDimension},
    {"end", Role::kDimension},
    {"blocks", Role::kDimension},  // Any further along y have nothing to do.
    {"columns", Role::kInputTable},
    {"weights", Role::kInput},  // Null if all are 1.
    {"stored", Role::kInput},
    {"uniforms", Role::kInput},
    // A sum takes it from the arguments alone, for each warp's share: by sweep, slot and warp.
    {"out", Role::kOutput},
    {"sweeps", Role::kInput},      // Null for a lone sweep.
    {"stride", Role::kDimension},  // From one result to the next.
    {"tables", Role::kInput},
    {"scratch", Role::kOutput},
};

// Follows the summing loop, with one block for each slot of each sweep.
inline constexpr char kReduceName[] = "gw_reduce";
inline constexpr Formal kReduceFormals[] = {
    {"blocks", Role::kDimension},  // Of the loop's grid, along y.
    {"slots", Role::kDimension},  {"sweeps", Role::kInput},
    {"partials", Role::kInput},   {"totals", Role::kOutput},
};

// The two kernels of rejection.cuh come with a loop that may give a density.
inline bool CanDraw(const compiler::Plan& plan, Use use) {
  return use == Use{} && plan.per_event.body.outputs.size() == 1;
}
inline constexpr char kProposeName[] = "gw_propose", kAcceptName[] = "gw_accept";
inline constexpr Formal kProposeFormals[] = {
    {"samples", Role::kDimension}, {"candidates", Role::kDimension}, {"axes", Role::kDimension},
    {"records", Role::kInput},     {"histograms", Role::kInput},     {"values", Role::kOutput},
    {"ratios", Role::kOutput},     {"thresholds", Role::kOutput},
};
// The height and the integral are the bits of reals.
inline constexpr Formal kAcceptFormals[] = {
    {"samples", Role::kDimension}, {"candidates", Role::kDimension}, {"axes", Role::kDimension},
    {"longest", Role::kDimension}, {"height", Role::kDimension},     {"integral", Role::kDimension},
    {"records", Role::kInput},     {"values", Role::kInput},         {"ratios", Role::kInput},
    {"thresholds", Role::kInput},  {"densities", Role::kInput},      {"out", Role::kOutput},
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
  std::array<int64_t, 3> scratch_words{};  // For each thread, by sink.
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
