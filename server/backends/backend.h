// The one interface behind which the CUDA, CPU and reference backends stand.
//
// A backend neither compiles nor caches. It drafts a kernel as text, the runtime turns that into
// code (or finds the code in its cache), and the draft loads it. Everything here is thread-safe.

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "gradwire/ir/kernel.h"
#include "gradwire/status_macros.h"
#include "server/backends/plane.h"
#include "server/backends/turns.h"
#include "server/compiler/cost.h"
#include "server/compiler/use.h"

namespace gradwire::backends {

using compiler::Reduction;
using compiler::Use;
using compiler::Yield;

inline constexpr Use kBasisUse{Reduction::kSum, Yield::kBasis};

struct Point {
  std::span<const double> free;
  std::span<const double> fixed;
  std::span<const double> products;  // For a factorised sum: what its kBasisUse gave.
};

struct MatrixRows {
  size_t first, count;

  bool operator==(const MatrixRows&) const = default;
};

struct Points {
  size_t count = 1;
  std::span<const double> free;  // Point after point.
  std::span<const double> fixed;
  std::span<const double> products;
  MatrixRows hessian_rows{};  // For a program that gives whole Hessians: the rows to return.

  Point operator[](size_t index) const {
    const size_t size = free.size() / count;
    return {free.subspan(index * size, size), fixed, products};
  }
};

struct Rows {
  int64_t first;  // A multiple of kPlanePadding.
  int64_t count;
};

// What a program keeps of a dataset between sums: event-only values, and on a GPU the inputs too.
class StoredColumns {
 public:
  virtual ~StoredColumns() = default;
};

struct Draws;  // In rejection.h.

// A kernel, ready for one Use. Results are laid out as compiler/use.h says.
class Program {
 public:
  virtual ~Program() = default;

  // For Reduction::kNone. Writes part k of row r's result to results[k][r - rows.first], and may
  // write anything as far as Padded(rows.count).
  virtual absl::Status Evaluate(const Events& events, Rows rows, Point point,
                                std::span<double* const> results,
                                const Cancellation& cancellation) const = 0;

  // For the value of a density, on a device. Makes those of the samples that it can, and leaves the
  // others to the caller.
  virtual absl::Status Draw(Draws& /*draws*/, Point /*point*/, const Cancellation&) const {
    return absl::OkStatus();
  }

  // The rest is for sums. compiler/plan.h says what these three mean.
  virtual bool factorised() const { return false; }
  virtual bool rewritten() const { return false; }
  // If so, a result has the rows that its points ask for, in place of one product.
  virtual bool whole_hessian() const { return false; }

  // As compiler/centres.h says.
  virtual size_t centre_count() const { return 0; }

  // Two programs of one kernel with equal keys store the same columns.
  virtual std::string StorageKey() const { return ""; }
  // Zero if there is nothing to store.
  virtual uint64_t StoredBytes(const Events& /*events*/) const { return 0; }
  virtual absl::StatusOr<std::shared_ptr<const StoredColumns>> Store(
      const Events& /*events*/, std::span<const double> /*fixed*/, const Cancellation&) const {
    return nullptr;
  }

  // Roughly the host memory that the calling thread of Sum or Products takes beside its results.
  virtual uint64_t WorkingBytes(const Events& /*events*/, size_t /*points*/) const { return 0; }

  // Returns one result after another. `stored` is what Store made of the same events and fixed
  // values, or null if there was no room for it, which must not change a bit of the results.
  virtual absl::StatusOr<std::vector<double>> Sum(const Events& events, const StoredColumns* stored,
                                                  const Points& points,
                                                  const Cancellation& cancellation) const = 0;

  // In place of Sum, for a use that gives products. Returns the words of its blocks.
  virtual absl::StatusOr<std::vector<double>> Products(const Events& events,
                                                       const StoredColumns* stored, Point point,
                                                       const Cancellation& cancellation) const = 0;
};

// One of the datasets that a pass covers, as Program::Sum would be given it.
struct PassInput {
  const Events* events;
  const StoredColumns* stored;
  std::span<const double> products;
  std::vector<double> results;  // The pass fills them.
};

// The datasets that one program sums at the same points. Each brings its own products.
struct PassPart {
  const Program* program;
  Points points;
  std::vector<PassInput> inputs;
};

// Everything that decides what code comes out of a compiler.
struct CompileJob {
  std::string compiler;  // "llvm" or "nvrtc".
  std::string compiler_version;
  std::vector<std::string> options;  // The target included.
  std::string source;
};

struct Draft {
  std::string plan;  // For people.
  bool factorised = false;
  std::optional<CompileJob> job;  // Absent if there is nothing to compile.
  uint64_t host_bytes = 0;        // Roughly what the program takes beside its code.
  compiler::SumCost cost;
  std::function<absl::StatusOr<std::shared_ptr<const Program>>(const std::string& code)> load;
};

struct Device {
  std::string name;
  std::string target;
  int compute_units = 0;
  uint64_t memory_bytes = 0;  // Zero for the host.
  int count = 1;              // Of such devices. The fields above describe each one.
  uint64_t free_bytes = 0;    // The least that any of them had free when the backend was made.
};

// Must outlive its drafts, programs and stored columns.
class Backend {
 public:
  explicit Backend(int slots) : slots_(slots) {}
  virtual ~Backend() = default;

  // For the threads that compute on it.
  Slots& slots() const { return slots_; }

  virtual std::string name() const = 0;
  virtual Device device() const = 0;
  virtual bool has_hessians() const { return true; }
  // Whether what Program::Store makes holds the weights too, so that no two bootstraps can share
  // it.
  virtual bool stores_weights() const { return true; }
  // A failure is for good: the process must end, so that another can take its place.
  virtual absl::Status Health() const { return absl::OkStatus(); }

  // When a device runs out of memory, it calls `evict` and tries again for as long as that returns
  // true. It holds no lock meanwhile. This may be set only while no call is running.
  virtual void OnShortage(const std::function<bool()>& /*evict*/) const {}

  // The use must suit the kernel: a cache kernel has neither sums nor gradients, and only a real
  // root has a logarithm. compiler/checkpoint.h can stop it.
  virtual absl::StatusOr<Draft> Generate(std::shared_ptr<const ir::Kernel> kernel,
                                         Use use) const = 0;

  // Up to how many rows a pass gains enough to be worth holding all its inputs at once. Absent if
  // the backend has no SumInOnePass.
  virtual std::optional<uint64_t> shared_pass_rows() const { return std::nullopt; }
  // Gives each input the bits that Program::Sum would, and takes no more than the total of their
  // WorkingBytes. The programs are this backend's, from drafts that had a job.
  virtual absl::Status SumInOnePass(std::span<PassPart> /*parts*/, const Cancellation&) const {
    return absl::InternalError("this backend sums one term at a time");
  }

  // How many threads of the host compute its sums. Zero if a device does.
  virtual int host_threads() const { return 1; }
  // Runs task(0) to task(count - 1) on those threads, in any order, and stops early at a failure.
  // A task is given the cancellation of the thread that it runs on, and may itself take sums.
  using Task = absl::FunctionRef<absl::Status(int64_t index, const Cancellation&)>;
  virtual absl::Status ForEach(int64_t count, const Cancellation& cancellation, Task task) const {
    for (int64_t index = 0; index < count; ++index) GW_RETURN_IF_ERROR(task(index, cancellation));
    return absl::OkStatus();
  }

 private:
  mutable Slots slots_;
};

}  // namespace gradwire::backends
