#include "server/backends/cpu/cpu_program.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "gradwire/status_macros.h"
#include "server/backends/cpu/block_sums.h"
#include "server/backends/cpu/emit_llvm.h"
#include "server/backends/cpu/sum_tasks.h"
#include "server/backends/cpu/tile.h"

namespace gradwire::backends::cpu {
namespace {

// Bounds the memory for the sums of blocks, over all the points in one pass.
constexpr size_t kMostPartialWords = 4 << 20;
constexpr size_t kMostPassPoints = 64;

size_t MostPassPoints(size_t words_each) {
  return std::clamp<size_t>(kMostPartialWords / words_each, 1, kMostPassPoints);
}

// For a sum of matrices that have so many words. Even the largest are shared among a few threads.
int64_t MostBlocksOf(size_t words) {
  return std::clamp<int64_t>(kMostPartialWords / words, 4, kMostBlocks);
}

template <size_t kLanes>
double AddLanes(const double* lanes) {
  if constexpr (kLanes == 1) {
    return *lanes;
  } else {
    return AddLanes<kLanes / 2>(lanes) + AddLanes<kLanes / 2>(lanes + kLanes / 2);
  }
}

// The total of each of `count` vectors. A short block would spend much of its time in a loop here.
template <size_t kLanes = kPlanePadding>
void AddLanes(const double* vectors, size_t lanes, size_t count, double* totals) {
  if constexpr (kLanes > 1) {
    if (lanes < kLanes) return AddLanes<kLanes / 2>(vectors, lanes, count, totals);
  }
  for (size_t k = 0; k < count; ++k) totals[k] = AddLanes<kLanes>(vectors + k * kLanes);
}

std::vector<const double*> ColumnsOf(const Events& events) {
  std::vector<const double*> columns;
  columns.reserve(events.planes.size());
  for (const SharedPlane& plane : events.planes) columns.push_back(plane->data());
  return columns;
}

struct Interleaved : StoredColumns {
  explicit Interleaved(int64_t words) : plane(words) {}
  Plane plane;
};

// Checks a cancellation after so much work that the check costs nothing.
class Pacer {
 public:
  Pacer(const Cancellation& cancellation, int64_t nodes)
      : cancellation_(cancellation), nodes_(nodes) {}

  absl::Status AfterTile() {
    work_ += nodes_ * kTileEvents;
    if (work_ < kLeastBlockWork) return absl::OkStatus();
    work_ = 0;
    return cancellation_.Check();
  }

 private:
  const Cancellation& cancellation_;
  const int64_t nodes_;
  int64_t work_ = 0;
};

// Room for what a loop writes of a tile, for blocks to be summed from.
class TileColumns {
 public:
  explicit TileColumns(size_t count) : buffer_(count * kStride), columns_(count) {
    for (size_t k = 0; k < count; ++k) columns_[k] = buffer_.data() + k * kStride;
  }

  std::span<double* const> columns() const { return columns_; }

 private:
  // Columns a power of two apart would all compete for the same few lines of the cache.
  static constexpr int64_t kStride = kTileEvents + 8;

  Plane buffer_;
  std::vector<double*> columns_;
};

// An event's work in a summing loop, in nodes. Two products of a block take about as long as one.
size_t EventWork(const compiler::Plan& plan) {
  return plan.per_event.body.size() + compiler::Words(plan.loop_blocks) / 4;
}

std::vector<size_t> ColumnsRead(const compiler::Graph& body) {
  std::vector<size_t> read;
  for (const compiler::Node& node : body.nodes) {
    if (node.opcode == compiler::Opcode::kColumn) read.push_back(node.literal);
  }
  return read;
}

class CpuProgram : public PlannedProgram {
 public:
  CpuProgram(std::shared_ptr<const compiler::Plan> plan, LoadedCode code, CodeShape shape,
             ThreadPool& pool)
      : PlannedProgram(std::move(plan)), code_(std::move(code)), shape_(shape), pool_(pool) {}

  absl::Status FindLoops(Use use) {
    gives_products_ = use.gives_products();
    for (const auto& [sink, body] : LoopsOf(plan(), use)) {
      GW_ASSIGN_OR_RETURN(const uint64_t address, code_.AddressOf(LoopName(sink)));
      loops_[static_cast<int>(sink)] = std::bit_cast<LoopFunction>(address);
    }
    return absl::OkStatus();
  }

  absl::Status Evaluate(const Events& events, Rows rows, Point point,
                        std::span<double* const> results,
                        const Cancellation& cancellation) const override {
    const std::vector<const double*> columns = ColumnsOf(events);
    const std::vector<double> uniforms = EventUniforms({1, point.free, point.fixed}, 0, 1);
    return ForEachBlock(rows, plan().per_event.body, cancellation, [&](Rows block) {
      Plane scratch = Scratch();
      return Run(Sink::kResults, scratch,
                 {.rows = block,
                  .columns = columns.data(),
                  .uniforms = uniforms.data(),
                  .results = results.data(),
                  .first_result = block.first - rows.first});
    });
  }

  // The interleaving depends on the lanes, in which two uses of one kernel may differ.
  std::string StorageKey() const override {
    return PlannedProgram::StorageKey() + static_cast<char>(shape_.lanes);
  }

  uint64_t StoredBytes(const Events& events) const override {
    return Padded(events.count) * plan().stored_count() * sizeof(double);
  }

  absl::StatusOr<std::shared_ptr<const StoredColumns>> Store(
      const Events& events, std::span<const double> fixed,
      const Cancellation& cancellation) const override {
    const std::vector<const double*> columns = ColumnsOf(events);
    const std::vector<double> uniforms = StoreUniforms(fixed);
    auto stored = std::make_shared<Interleaved>(Padded(events.count) * plan().stored_count());
    GW_RETURN_IF_ERROR(
        ForEachBlock({0, events.count}, plan().per_dataset.body, cancellation, [&](Rows block) {
          Plane scratch = Scratch();
          double* out = stored->plane.data() + block.first * plan().stored_count();
          return Run(Sink::kStore, scratch, {block, columns.data(), uniforms.data(), {}, {}, out});
        }));
    return stored;
  }

  uint64_t WorkingBytes(const Events& events, size_t points) const override {
    const size_t tile_columns =
        2 * plan().stored_count() + columns_read_.size() + plan().loop_columns;
    uint64_t words = kTileEvents * tile_columns + shape_.scratch_words * shape_.lanes;
    if (gives_products_) {
      const size_t block_words = compiler::Words(plan().blocks);
      words += kTileEvents * output_count() + (ProductCuts(events).count + 1) * block_words;
    } else {
      const size_t each = PassWords(SumCuts(events));
      words += std::min(points, MostPassPoints(each)) * each;
    }
    return words * sizeof(double);
  }

  absl::StatusOr<std::vector<double>> Sum(const Events& events, const StoredColumns* stored,
                                          const Points& points,
                                          const Cancellation& cancellation) const override {
    PassPart part{this, points, {{&events, stored, points.products}}};
    GW_RETURN_IF_ERROR(SumInOnePass({&part, 1}, pool_, cancellation));
    return std::move(part.inputs[0].results);
  }

  absl::StatusOr<std::vector<double>> Products(const Events& events,
                                               const StoredColumns* /*stored*/, Point point,
                                               const Cancellation& cancellation) const override {
    const Pass pass{events, ColumnsOf(events)};
    const std::vector<double> uniforms = EventUniforms({1, point.free, point.fixed}, 0, 1);
    const size_t words = compiler::Words(plan().blocks);
    const Cuts cuts = ProductCuts(events);
    const int64_t block_events = cuts.events, blocks = cuts.count;
    // A block of a large matrix takes long, so it is done a stretch at a time.
    const int64_t stretch = kTileEvents * CeilDiv(kMostPartialWords, words);

    std::vector<double> partials(blocks * words);
    for (int64_t done = 0; done < block_events; done += stretch) {
      GW_RETURN_IF_ERROR(pool_.ForEach(
          blocks, /*alone=*/false, cancellation, [&](int64_t block, const Cancellation& own) {
            const int64_t start = block * block_events + done;
            const Rows rows{start, std::min({stretch, block_events - done, events.count - start})};
            return AddProducts(pass, rows, uniforms.data(), partials.data() + block * words, own);
          }));
    }
    AddPairwise(partials.data(), blocks, words);
    MirrorBlocks(plan().blocks, partials.data());
    return std::vector(partials.begin(), partials.begin() + words);
  }

 private:
  friend class PartSums;
  using LoopFunction = void (*)(const uint64_t* arguments);

  struct Pass {
    const Events& events;
    std::vector<const double*> columns;
    const Interleaved* stored = nullptr;  // If null, each tile's are made as they are needed.
    std::vector<double> store_uniforms;   // For that.
  };

  size_t uniform_count() const { return plan().per_event.uniforms.outputs.size(); }
  // With `more` words at its end, which the loops leave alone.
  Plane Scratch(size_t more = 0) const {
    return Plane(Padded(shape_.scratch_words * shape_.lanes) + more);
  }

  Cuts SumCuts(const Events& events) const {
    int64_t blocks = events.count * event_work_ / kLeastBlockWork;
    if (block_words_ > 0) {
      // Each has matrices of its own, and clearing and adding those takes as long as 50 events.
      constexpr int64_t kLeastEvents = 4 * kTileEvents;
      blocks = std::min({blocks, events.count / kLeastEvents, MostBlocksOf(block_words_)});
    }
    // Each block clears and adds bins of its own.
    constexpr int64_t kLeastEventsABin = 8;
    if (const auto bins = static_cast<int64_t>(plan().bin_count); bins > 0) {
      blocks = std::min({blocks, events.count / (kLeastEventsABin * bins), MostBlocksOf(bins)});
    }
    return Cut(events.count, std::clamp<int64_t>(blocks, 1, kMostBlocks));
  }
  Cuts ProductCuts(const Events& events) const {
    return Cut(events.count, MostBlocksOf(compiler::Words(plan().blocks)));
  }
  // What the summing loop adds to, for one point.
  size_t SumWords() const { return shape_.lanes * plan().sum_count() + Padded(plan().bin_count); }
  // For each point of a pass.
  size_t PassWords(Cuts cuts) const {
    return cuts.count * plan().total_count() + SumWords() + uniform_count();
  }

  // For a loop that adds nothing up, and so can be cut anywhere: here into a slice or so at most.
  absl::Status ForEachBlock(Rows rows, const compiler::Graph& body,
                            const Cancellation& cancellation,
                            absl::FunctionRef<absl::Status(Rows)> task) const {
    const int64_t slices = rows.count * body.size() / (16 * kLeastBlockWork);
    const int64_t size = Cut(rows.count, std::max(kMostBlocks, slices)).events;
    return pool_.ForEach(
        CeilDiv(rows.count, size), /*alone=*/false, cancellation,
        [&](int64_t block, const Cancellation& /*own*/) {
          return task({rows.first + block * size, std::min(size, rows.count - block * size)});
        });
  }

  // Hands `take` the events of `rows` that count, a tile at a time.
  absl::Status ForEachTile(const Pass& pass, Rows rows, Plane& scratch,
                           const Cancellation& cancellation,
                           absl::FunctionRef<absl::Status(Tile)> take) const {
    const size_t stored_count = plan().stored_count();
    const bool refill = pass.stored == nullptr && stored_count > 0;
    std::optional<Plane> refilled;
    if (refill) refilled.emplace(kTileEvents * stored_count);
    TileSieve sieve(columns_read_, pass.columns.size(), stored_count, shape_.lanes);
    Pacer pacer(cancellation, plan().per_dataset.body.size());
    const int64_t end = rows.first + rows.count;
    for (int64_t first = rows.first, count = 0; first < end; first += count) {
      count = std::min(kTileEvents, end - first);
      // The sieve copies a ragged tile, so the last few events get one of their own.
      if (count > kPlanePadding) count -= count % kPlanePadding;
      Tile tile{{first, count}, pass.columns.data()};
      if (refilled) {
        tile.stored = refilled->data();
        GW_RETURN_IF_ERROR(
            Run(Sink::kStore, scratch,
                {tile.rows, tile.columns, pass.store_uniforms.data(), {}, {}, refilled->data()}));
        GW_RETURN_IF_ERROR(pacer.AfterTile());
      }
      if (pass.events.weights) tile.weights = pass.events.weights->data() + first;
      if (pass.stored != nullptr) tile.stored = pass.stored->plane.data() + first * stored_count;
      tile = sieve.Sift(tile, pass.events.has_zero_weight);
      if (tile.rows.count > 0) GW_RETURN_IF_ERROR(take(tile));
    }
    return absl::OkStatus();
  }

  // The points take turns at a tile while it is in the processor's cache. `totals` start as zeros.
  absl::Status SumBlock(const Pass& pass, Rows block, size_t points, const double* uniforms,
                        double* totals, const Cancellation& cancellation) const {
    Pacer pacer(cancellation, event_work_);
    const size_t sum_count = plan().sum_count(), total_count = plan().total_count();
    const size_t sum_words = SumWords();
    Plane scratch = Scratch(points * sum_words);
    double* sums = scratch.data() + scratch.size() - points * sum_words;
    std::fill_n(sums, points * sum_words, 0.0);
    std::optional<TileColumns> written;
    if (block_words_ > 0) written.emplace(plan().loop_columns);
    GW_RETURN_IF_ERROR(
        ForEachTile(pass, block, scratch, cancellation, [&](Tile tile) -> absl::Status {
          if (written) tile.results = written->columns().data();
          for (size_t point = 0; point < points; ++point) {
            tile.uniforms = uniforms + point * uniform_count();
            tile.out = sums + point * sum_words;
            GW_RETURN_IF_ERROR(Run(Sink::kSum, scratch, tile));
            if (written) {
              AddBlockSums(plan().loop_blocks, written->columns(), /*weights=*/nullptr,
                           tile.rows.count, totals + point * total_count);
            }
            GW_RETURN_IF_ERROR(pacer.AfterTile());
          }
          return absl::OkStatus();
        }));
    for (size_t point = 0; point < points; ++point) {
      const double* own = sums + point * sum_words;
      double* const first = totals + point * total_count + block_words_;
      AddLanes(own, shape_.lanes, sum_count, first);
      std::copy_n(own + sum_count * shape_.lanes, plan().bin_count, first + sum_count);
    }
    return absl::OkStatus();
  }

  absl::Status AddProducts(const Pass& pass, Rows rows, const double* uniforms, double* words,
                           const Cancellation& cancellation) const {
    Plane scratch = Scratch();
    const TileColumns written(output_count() + 1);
    double* const squares = written.columns().back();
    return ForEachTile(pass, rows, scratch, cancellation, [&](Tile tile) -> absl::Status {
      tile.uniforms = uniforms;
      tile.results = written.columns().data();
      GW_RETURN_IF_ERROR(Run(Sink::kResults, scratch, tile));
      if (plan().squares_weights) {
        std::transform(tile.weights, tile.weights + tile.rows.count, squares,
                       [](double weight) { return weight * weight; });
        tile.weights = squares;
      }
      AddBlockSums(plan().blocks, written.columns(), tile.weights, tile.rows.count, words);
      return cancellation.Check();
    });
  }

  absl::Status Run(Sink sink, Plane& scratch, const Tile& tile) const {
    const auto word = [](auto value) { return std::bit_cast<uint64_t>(value); };
    GW_ASSIGN_OR_RETURN(
        const Words arguments,
        PackArguments(kLoopFormals, {{"events", Role::kDimension, word(tile.rows.count)},
                                     {"first_row", Role::kDimension, word(tile.rows.first)},
                                     {"first_result", Role::kDimension, word(tile.first_result)},
                                     {"columns", Role::kInputTable, word(tile.columns)},
                                     {"weights", Role::kInput, word(tile.weights)},
                                     {"stored", Role::kInput, word(tile.stored)},
                                     {"uniforms", Role::kInput, word(tile.uniforms)},
                                     {"tables", Role::kInput, word(plan().tables.data())},
                                     {"results", Role::kOutputTable, word(tile.results)},
                                     {"out", Role::kOutput, word(tile.out)},
                                     {"scratch", Role::kOutput, word(scratch.data())}}));
    loops_[static_cast<int>(sink)](arguments.data());
    return absl::OkStatus();
  }

  const LoadedCode code_;
  const CodeShape shape_;
  ThreadPool& pool_;
  const std::vector<size_t> columns_read_ = ColumnsRead(plan().per_event.body);
  const size_t event_work_ = EventWork(plan());
  const size_t block_words_ = compiler::Words(plan().loop_blocks);
  bool gives_products_ = false;
  std::array<LoopFunction, 3> loops_{};  // By sink.
};

// One part of a pass, taken as many points at a time as there is memory for.
class PartSums {
 public:
  explicit PartSums(PassPart& part)
      : program_(static_cast<const CpuProgram&>(*part.program)), part_(part) {
    passes_.reserve(part.inputs.size());
    for (const PassInput& input : part.inputs) {
      const Events& events = *input.events;
      CpuProgram::Pass& pass = passes_.emplace_back(CpuProgram::Pass{
          events, ColumnsOf(events), static_cast<const Interleaved*>(input.stored)});
      if (input.stored == nullptr) pass.store_uniforms = program_.StoreUniforms(part.points.fixed);
      most_points_ =
          std::min(most_points_, MostPassPoints(program_.PassWords(program_.SumCuts(events))));
    }
  }

  // Appends a sum for each input at the next points, if any are left. They point into this.
  void Next(std::vector<CutSum>& sums) {
    first_ += count_;
    count_ = std::min(most_points_, part_.points.count - first_);
    if (count_ == 0) return;
    uniforms_ = program_.EventUniforms(part_.points, first_, count_);
    place_ = sums.size();
    for (const CpuProgram::Pass& pass : passes_) {
      const auto sum_block = [this, &pass](Rows block, size_t first, size_t count, double* totals,
                                           const Cancellation& cancellation) {
        const double* uniforms = uniforms_.data() + first * program_.uniform_count();
        return program_.SumBlock(pass, block, count, uniforms, totals, cancellation);
      };
      sums.push_back({pass.events.count, program_.SumCuts(pass.events), count_,
                      program_.event_work_, program_.plan().total_count(), sum_block});
    }
  }

  // Once those have run.
  absl::Status Take(std::span<CutSum> sums, const Cancellation& cancellation) {
    for (size_t k = 0; count_ > 0 && k < passes_.size(); ++k) {
      CutSum& sum = sums[place_ + k];
      for (size_t point = 0; point < count_; ++point) {
        MirrorBlocks(program_.plan().loop_blocks, sum.totals.data() + point * sum.outputs);
      }
      GW_RETURN_IF_ERROR(program_.AppendResults(part_.points, first_, count_, sum.totals.data(),
                                                part_.inputs[k], cancellation));
    }
    return absl::OkStatus();
  }

 private:
  const CpuProgram& program_;
  PassPart& part_;
  std::vector<CpuProgram::Pass> passes_;
  size_t most_points_ = kMostPassPoints;
  size_t first_ = 0, count_ = 0;  // The points in progress.
  size_t place_ = 0;              // Of their sums.
  std::vector<double> uniforms_;
};

}  // namespace

absl::Status SumInOnePass(std::span<PassPart> parts, ThreadPool& pool,
                          const Cancellation& cancellation) {
  std::vector<PartSums> all(parts.begin(), parts.end());
  while (true) {
    std::vector<CutSum> sums;
    for (PartSums& part : all) {
      GW_RETURN_IF_ERROR(cancellation.Check());
      part.Next(sums);
    }
    if (sums.empty()) return absl::OkStatus();
    GW_RETURN_IF_ERROR(RunSums(sums, pool, cancellation));
    for (PartSums& part : all) GW_RETURN_IF_ERROR(part.Take(sums, cancellation));
  }
}

absl::StatusOr<std::shared_ptr<const Program>> MakeCpuProgram(
    std::shared_ptr<const compiler::Plan> plan, Use use, LoadedCode code, CodeShape shape,
    ThreadPool& pool) {
  auto program = std::make_shared<CpuProgram>(std::move(plan), std::move(code), shape, pool);
  GW_RETURN_IF_ERROR(program->FindLoops(use));
  return program;
}

}  // namespace gradwire::backends::cpu
