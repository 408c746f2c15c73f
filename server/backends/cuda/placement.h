// Brings a dataset's chunks onto the GPUs, to stay or to pass through.

#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <span>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "server/backends/cuda/loops.h"
#include "server/backends/cuda/spread.h"

namespace gradwire::backends::cuda {

// One for each GPU that has a share. Any empty chunks come last.
using Round = absl::InlinedVector<Chunk, 2>;

// One from each of the first `count`. It may wait, so the caller must hold no lock and no loan.
absl::StatusOr<Loans> BorrowAll(const Gpus& gpus, size_t count, const Needs& needs,
                                const Cancellation& cancellation);
absl::Status FinishAll(const Loans& loans);

// A dataset on the GPUs, as Placement::Keep makes it.
//
// A small one is only given its room there. The first pass that sums it fills that, along with all
// its other new datasets, so that thousands of toys cost no launch or wait of their own.
struct Resident : StoredColumns {
  enum class State { kEmpty, kBeingFilled, kFull };

  // Queues the copying of an empty one's events. Its stored columns are the caller's to fill.
  absl::Status Upload(const Events& events, Workspace& work) const;

  std::vector<Round> rounds;
  mutable std::atomic<State> state = State::kFull;
  std::vector<std::shared_ptr<const Buffer>> planes;
  std::deque<Buffer> buffers;
};

// For the length of one call. Programs that share stored columns place events alike.
class Placement {
 public:
  // It must finish what it queues.
  using TakeRound = absl::FunctionRef<absl::Status(const Round&, const Loans&)>;

  // Chunks leave room for `result_words` more for each event.
  Placement(const Gpus& gpus, const std::deque<Loops>& loops, const compiler::Plan& plan,
            const Events& events, size_t result_words);

  // Of what Keep makes. Planes that programs share count for each, which errs on the safe side.
  uint64_t Bytes() const;
  absl::StatusOr<std::shared_ptr<const StoredColumns>> Keep(std::span<const double> fixed,
                                                            const Cancellation& cancellation) const;

  // Brings in one round at a time, in the room of the one before. `take` may sum a round at so many
  // points, or write its results to Workspace::out.
  absl::Status PassThrough(std::span<const double> fixed, size_t points,
                           const Cancellation& cancellation, TakeRound take) const;

 private:
  // Where a chunk is made.
  struct Site {
    const Loops& loops;
    Workspace& work;
    Buffer &columns, &stored;
  };

  int64_t longest_chunk() const { return spread_.ChunkOf(0, 0).count; }
  int64_t StoredWords(int64_t events) const;
  // Of the one buffer that a small dataset takes. Zero for any other.
  int64_t WordsIfSmall() const;
  absl::StatusOr<std::shared_ptr<const StoredColumns>> MakeRoomForSmall() const;

  // Queues the filling of its stored columns. `planes` are the inputs, and then any weights.
  absl::StatusOr<Chunk> MakeChunk(int64_t count, std::vector<CUdeviceptr> planes,
                                  std::span<const double> fixed, const Site& site) const;

  const Gpus& gpus_;
  const std::deque<Loops>& loops_;  // By GPU.
  const compiler::Plan& plan_;
  const Events& events_;
  const int64_t result_words_;
  const Spread spread_;
};

}  // namespace gradwire::backends::cuda
