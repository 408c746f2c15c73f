#include "server/backends/cuda/placement.h"

#include <algorithm>
#include <utility>

namespace gradwire::backends::cuda {
namespace {

// Programs share their copies of larger planes, which are worth a wait of their own.
constexpr int64_t kMostSmallWords = 128 << 10;

int64_t PlaneCount(const Events& events) {
  return std::ssize(events.planes) + (events.weights ? 1 : 0);
}

// The inputs, and then the weights if there are any.
std::vector<const Plane*> PlanesOf(const Events& events) {
  std::vector<const Plane*> planes;
  planes.reserve(events.planes.size() + 1);
  for (const SharedPlane& plane : events.planes) planes.push_back(plane.get());
  if (events.weights) planes.push_back(events.weights.get());
  return planes;
}

// The driver is known, though not documented, to map memory in pages, which only allocations that
// fit together share.
int64_t BytesTaken(int64_t words) {
  constexpr int64_t kPage = 2 << 20;
  const int64_t bytes = words * sizeof(double);
  if (bytes == 0) return 0;
  return bytes > kPage ? CeilDiv(bytes, kPage) * kPage : kPage / (kPage / bytes);
}

}  // namespace

absl::StatusOr<Loans> BorrowAll(const Gpus& gpus, size_t count, const Needs& needs,
                                const Cancellation& cancellation) {
  Loans loans;
  for (size_t gpu = 0; gpu < count; ++gpu) {
    GW_RETURN_IF_ERROR(gpus[gpu]->Lend(needs, 1, cancellation, loans));
  }
  return loans;
}

absl::Status FinishAll(const Loans& loans) {
  for (const auto& work : loans) GW_RETURN_IF_ERROR(work->Finish());
  return absl::OkStatus();
}

// Its buffer has the stored columns, the planes' addresses, the planes, and then any weights.
absl::Status Resident::Upload(const Events& events, Workspace& work) const {
  const Chunk& chunk = rounds[0][0];
  std::vector<CUdeviceptr> addresses;
  CUdeviceptr next = chunk.columns + Padded(std::ssize(events.planes)) * sizeof(double);
  for (const Plane* plane : PlanesOf(events)) {
    GW_RETURN_IF_ERROR(work.stream.Upload(next, plane->data(), chunk.events));
    addresses.push_back(std::exchange(next, next + Padded(chunk.events) * sizeof(double)));
  }
  addresses.resize(events.planes.size());
  return work.Send(chunk.columns, std::move(addresses));
}

Placement::Placement(const Gpus& gpus, const std::deque<Loops>& loops, const compiler::Plan& plan,
                     const Events& events, size_t result_words)
    : gpus_(gpus),
      loops_(loops),
      plan_(plan),
      events_(events),
      result_words_(result_words),
      spread_(events.count, gpus.size(),
              gpus[0]->call_words() /
                  std::max<int64_t>(1, PlaneCount(events) + plan.stored_count() + result_words)) {}

uint64_t Placement::Bytes() const {
  // The budget is one number for all GPUs, but the first fills soonest: its share is the largest,
  // and a small dataset has no other. So that share is charged for every GPU.
  if (const int64_t words = WordsIfSmall()) return gpus_.size() * BytesTaken(words);
  const int64_t planes = PlaneCount(events_);
  const int64_t each_round = BytesTaken(StoredWords(longest_chunk())) + BytesTaken(planes);
  const int64_t bytes = planes * BytesTaken(spread_.Share(0).count) + spread_.rounds() * each_round;
  return gpus_.size() * (bytes + 1);  // Zero would mean that there is nothing to keep.
}

absl::StatusOr<std::shared_ptr<const StoredColumns>> Placement::Keep(
    std::span<const double> fixed, const Cancellation& cancellation) const {
  if (WordsIfSmall() > 0) return MakeRoomForSmall();
  auto resident = std::make_shared<Resident>();
  resident->rounds.resize(spread_.rounds(), Round(spread_.gpus()));
  const Needs needs = loops_[0].NeedsOf(longest_chunk(), 0);
  GW_ASSIGN_OR_RETURN(const Loans loans, BorrowAll(gpus_, spread_.gpus(), needs, cancellation));
  for (size_t gpu = 0; gpu < spread_.gpus(); ++gpu) {
    Workspace& work = *loans[gpu];
    const Rows share = spread_.Share(gpu);
    std::vector<CUdeviceptr> starts;
    for (const Plane* plane : PlanesOf(events_)) {
      GW_RETURN_IF_ERROR(cancellation.Check());
      GW_ASSIGN_OR_RETURN(auto copy, gpus_[gpu]->CopyOf(*plane, share, work));
      starts.push_back(copy->at());
      resident->planes.push_back(std::move(copy));
    }
    for (size_t round = 0; round < spread_.rounds(); ++round) {
      const Rows rows = spread_.ChunkOf(gpu, round);
      if (rows.count == 0) break;
      if (round > 0) {  // So that one chunk at most is queued.
        GW_RETURN_IF_ERROR(work.Finish());
        GW_RETURN_IF_ERROR(cancellation.Check());
      }
      std::vector<CUdeviceptr> planes = starts;
      for (CUdeviceptr& address : planes) address += (rows.first - share.first) * sizeof(double);
      Buffer& columns = resident->buffers.emplace_back(work.gpu);
      Buffer& stored = resident->buffers.emplace_back(work.gpu);
      GW_RETURN_IF_ERROR(stored.Reserve(StoredWords(rows.count)));
      GW_ASSIGN_OR_RETURN(
          resident->rounds[round][gpu],
          MakeChunk(rows.count, std::move(planes), fixed, {loops_[gpu], work, columns, stored}));
    }
  }
  GW_RETURN_IF_ERROR(FinishAll(loans));
  return resident;
}

absl::Status Placement::PassThrough(std::span<const double> fixed, size_t points,
                                    const Cancellation& cancellation, TakeRound take) const {
  if (events_.count == 0) return absl::OkStatus();
  const std::vector<const Plane*> planes = PlanesOf(events_);
  Needs needs = loops_[0].NeedsOf(longest_chunk(), points);
  needs.inputs = std::ssize(planes) * Padded(longest_chunk());
  needs.stored = StoredWords(longest_chunk());
  needs.out = result_words_ * Padded(longest_chunk());
  GW_ASSIGN_OR_RETURN(const Loans loans, BorrowAll(gpus_, spread_.gpus(), needs, cancellation));
  for (size_t round = 0; round < spread_.rounds(); ++round) {
    Round chunks(spread_.gpus());
    for (size_t gpu = 0; gpu < spread_.gpus(); ++gpu) {
      Workspace& work = *loans[gpu];
      const Rows rows = spread_.ChunkOf(gpu, round);
      if (rows.count == 0) continue;
      std::vector<CUdeviceptr> copies;
      for (const Plane* plane : planes) {
        GW_RETURN_IF_ERROR(cancellation.Check());
        copies.push_back(work.inputs.at(copies.size() * Padded(rows.count)));
        GW_RETURN_IF_ERROR(
            work.stream.Upload(copies.back(), plane->data() + rows.first, rows.count));
      }
      GW_ASSIGN_OR_RETURN(chunks[gpu], MakeChunk(rows.count, std::move(copies), fixed,
                                                 {loops_[gpu], work, work.columns, work.stored}));
    }
    GW_RETURN_IF_ERROR(FinishAll(loans));  // Before `take` grows a buffer that is in use.
    GW_RETURN_IF_ERROR(take(chunks, loans));
  }
  return absl::OkStatus();
}

int64_t Placement::StoredWords(int64_t events) const {
  return plan_.stored_count() * CeilDiv(events, kWarpSize) * kWarpSize;
}

int64_t Placement::WordsIfSmall() const {
  const int64_t words = StoredWords(events_.count) + Padded(std::ssize(events_.planes)) +
                        PlaneCount(events_) * Padded(events_.count);
  return spread_.gpus() == 1 && spread_.rounds() == 1 && words <= kMostSmallWords ? words : 0;
}

absl::StatusOr<std::shared_ptr<const StoredColumns>> Placement::MakeRoomForSmall() const {
  auto resident = std::make_shared<Resident>();
  Buffer& buffer = resident->buffers.emplace_back(gpus_[0]->gpu());
  GW_RETURN_IF_ERROR(buffer.Reserve(WordsIfSmall()));
  const CUdeviceptr weights = buffer.at(buffer.words() - Padded(events_.count));
  resident->rounds.push_back({{events_.count, buffer.at(StoredWords(events_.count)),
                               events_.weights ? weights : 0, buffer.at()}});
  resident->state = Resident::State::kEmpty;
  return resident;
}

absl::StatusOr<Chunk> Placement::MakeChunk(int64_t count, std::vector<CUdeviceptr> planes,
                                           std::span<const double> fixed, const Site& site) const {
  const CUdeviceptr weights = events_.weights ? planes.back() : 0;
  planes.resize(events_.planes.size());
  Workspace& work = site.work;
  GW_RETURN_IF_ERROR(work.Fill(site.columns, std::move(planes)));
  Chunk chunk{count, site.columns.at(), weights};
  if (plan_.stored_count() == 0) return chunk;

  GW_RETURN_IF_ERROR(
      work.Fill(work.uniforms, compiler::Uniforms(plan_, plan_.per_dataset, fixed, {})));
  GW_RETURN_IF_ERROR(
      site.loops.Write(Sink::kStore, chunk, work.uniforms.at(), site.stored.at(), work));
  chunk.stored = site.stored.at();
  return chunk;
}

}  // namespace gradwire::backends::cuda
