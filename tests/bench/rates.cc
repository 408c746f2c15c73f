// Measures what this processor can do at best, on the number of threads given. floors.py builds it.
//
// The first line printed is float64 operations, exps and logs a second. Each later line is a size
// in bytes, and the bytes a second at which that much can be read again and again.

#include <algorithm>
#include <array>
#include <barrier>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr size_t kLanes = 8;
#elif defined(__AVX__)
constexpr size_t kLanes = 4;
#else
constexpr size_t kLanes = 2;
#endif
using Vector = double __attribute__((vector_size(kLanes * sizeof(double))));

// Makes the compiler produce `value`, and forget what it knew of memory.
template <typename T>
void Keep(T& value) {
  asm volatile("" : : "r"(&value) : "memory");
}

// The shortest of several runs of `work(thread)` on all the threads at once.
template <typename Work>
double BestSeconds(size_t threads, const Work& work) {
  constexpr int kRuns = 25;
  using Clock = std::chrono::steady_clock;
  std::vector<Clock::time_point> marks;
  marks.reserve(kRuns + 1);
  std::barrier together(static_cast<std::ptrdiff_t>(threads),
                        [&]() noexcept { marks.push_back(Clock::now()); });
  std::vector<std::thread> pool;
  pool.reserve(threads);
  for (size_t thread = 0; thread < threads; ++thread) {
    pool.emplace_back([&, thread] {
      together.arrive_and_wait();
      for (int run = 0; run < kRuns; ++run) {
        work(thread);
        together.arrive_and_wait();
      }
    });
  }
  for (std::thread& thread : pool) thread.join();
  Clock::duration best = Clock::duration::max();
  for (int run = 0; run < kRuns; ++run) best = std::min(best, marks[run + 1] - marks[run]);
  return std::chrono::duration<double>(best).count();
}

double OperationsASecond(size_t threads) {
  constexpr size_t kChains = 12;  // Enough to hide the latency, and few enough for the registers.
  constexpr size_t kSteps = 1'000'000;
  const double seconds = BestSeconds(threads, [](size_t) {
    std::array<Vector, kChains + 2> seeds;
    seeds.fill(Vector{} + 0.5);
    Keep(seeds);
    std::array<Vector, kChains> chains;
    std::copy_n(seeds.begin(), kChains, chains.begin());
    const Vector factor = seeds[kChains];
    const Vector term = seeds[kChains + 1];
    for (size_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
      for (Vector& chain : chains) chain = chain * factor + term;
    }
    std::copy_n(chains.begin(), kChains, seeds.begin());
    Keep(seeds);
  });
  return static_cast<double>(threads * kSteps * kChains * kLanes * 2) / seconds;
}

template <typename Function>
double CallsASecond(size_t threads, Function function) {
  constexpr size_t kCount = 1024;
  constexpr size_t kPasses = 2000;
  const double seconds = BestSeconds(threads, [&](size_t) {
    std::array<double, kCount> in;
    std::array<double, kCount> out;
    for (size_t k = 0; k < kCount; ++k) in[k] = 0.1 + 0.01 * static_cast<double>(k);
    for (size_t pass = 0; pass < kPasses; ++pass) {
      Keep(in);
      for (size_t k = 0; k < kCount; ++k) out[k] = function(in[k]);
      Keep(out);
    }
  });
  return static_cast<double>(threads * kPasses * kCount) / seconds;
}

// Reads several streams at once, as a loop over columns does: one alone starves the prefetcher.
double BytesASecond(size_t threads, const std::vector<Vector>& memory, size_t bytes) {
  constexpr size_t kStreams = 4;
  const size_t length = bytes / sizeof(Vector) / threads / kStreams;
  const size_t passes = std::max<size_t>(1, (size_t{1} << 27) / bytes);
  const double seconds = BestSeconds(threads, [&](size_t thread) {
    const Vector* mine = memory.data() + thread * kStreams * length;
    for (size_t pass = 0; pass < passes; ++pass) {
      std::array<Vector, kStreams> sums{};
      for (size_t k = 0; k < length; ++k) {
        for (size_t stream = 0; stream < kStreams; ++stream) {
          sums[stream] += mine[stream * length + k];
        }
      }
      Vector total = sums[0] + sums[1] + sums[2] + sums[3];
      Keep(total);
    }
  });
  return static_cast<double>(threads * passes * kStreams * length * sizeof(Vector)) / seconds;
}

}  // namespace

int main(int argc, char** argv) {
  const size_t threads = argc == 2 ? std::strtoul(argv[1], nullptr, 10) : 0;
  if (threads == 0) {
    std::fputs("usage: rates THREADS\n", stderr);
    return 2;
  }
  std::printf("%g %g %g\n", OperationsASecond(threads),
              CallsASecond(threads, [](double x) { return std::exp(x); }),
              CallsASecond(threads, [](double x) { return std::log(x); }));

  constexpr size_t kMostBytes = size_t{1} << 29;
  const std::vector<Vector> memory(kMostBytes / sizeof(Vector), Vector{} + 1.0);
  for (size_t power = size_t{1} << 19; power <= kMostBytes; power *= 2) {
    for (const size_t bytes : {power / 4 * 3, power}) {
      std::printf("%zu %g\n", bytes, BytesASecond(threads, memory, bytes));
    }
  }
  return 0;
}
