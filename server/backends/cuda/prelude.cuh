// The start of every generated CUDA program. NVRTC gives it no headers.

#define GRADWIRE_DEVICE __device__ inline

typedef unsigned long long Word;

__device__ inline Word AsWord(double x) { return static_cast<Word>(__double_as_longlong(x)); }
__device__ inline double AsReal(Word x) { return __longlong_as_double(static_cast<long long>(x)); }

__device__ inline Word ToInt(double x) {
  return fabs(x) < 0x1p63 ? static_cast<Word>(static_cast<long long>(x)) : Word{1} << 63;
}

__device__ inline double Lookup(const double* table, Word size, Word index) {
  return index < size ? table[index] : AsReal(0x7FF8000000000000);
}

#ifdef __CUDA_ARCH__
// Right to about 20 bits. It takes subnormals for zero, coming and going.
__device__ inline double RoughReciprocal(double x) {
  double rough;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(x));
  return rough;
}
#endif

// CUDA's division branches on its operands' range, and the compiler overlaps no arithmetic across a
// branch, so each resonance of a sum would wait for the one before. This is at most an ulp from
// it, and differs only very rarely, or if the result is subnormal.
__device__ inline double Reciprocal(double x) {
  constexpr Word kAtLeastTwo = Word{1} << 62;  // In magnitude. NaN has this bit too.
  const double scale = (AsWord(x) & kAtLeastTwo) != 0 ? 0x1p-64 : 0x1p64;
  const double scaled = x * scale;
  const double rough = RoughReciprocal(scaled);
  // The answer is rough / (1 - error). For 0 and infinity, `rough` is right and `error` is NaN.
  const double error = fma(-scaled, rough, 1.0);
  const double close = fma(rough, fma(error, error, error), rough);
  const double rounded = fma(close, fma(-scaled, close, 1.0), close);
  return ((AsWord(error) & kAtLeastTwo) != 0 ? rough : rounded) * scale;
}

__device__ inline int Lane() { return threadIdx.x % 32; }
__device__ inline long long FirstOfBlock() { return 1LL * blockIdx.y * kThreads; }
__device__ inline long long FirstEvent() { return FirstOfBlock() + threadIdx.x; }
__device__ inline long long Step() { return 1LL * gridDim.y * kThreads; }
// Among the threads of all sweeps.
__device__ inline long long Thread() { return blockIdx.x * Step() + FirstEvent(); }

__device__ inline Word OfSweep(const double* sweeps, long long sweep, int word) {
  return AsWord(__ldg(sweeps + sweep * kSweepWords + word));
}

__device__ inline long long Clamp(long long event, long long events) {
  return event < events ? event : events - 1;
}

// Where an event's first word lies, if each has `words` of them. Its next is 32 further on.
__device__ inline long long InTile(long long event, long long words) {
  return (event & ~31LL) * words + (event & 31);
}

// Copies the uniforms and then the columns' addresses to shared memory.
__device__ inline void Share(double* lifted, const double* uniforms, int uniform_count,
                             const double* const* columns, int column_count) {
#pragma unroll 1
  for (int k = threadIdx.x; k < uniform_count + column_count; k += kThreads) {
    lifted[k] = k < uniform_count ? uniforms[k]
                                  : AsReal(reinterpret_cast<Word>(columns[k - uniform_count]));
  }
  __syncthreads();
}

// The compiler would lift a plain read out of the loop, find no register for it, and spill it.
__device__ inline double Reread(const volatile double* word) { return *word; }

__device__ inline double FromColumn(double address, long long event) {
  return __ldg(reinterpret_cast<const double*>(AsWord(address)) + event);
}

// `low` and `high` each hold `width` sums, of which a lane has the one at its number modulo the
// width. The result holds all of them in the same way. Nothing passes from one sum to another.
__device__ inline double Fold(double low, double high, int width) {
  const bool upper = (Lane() & width) != 0;
  return (upper ? high : low) + __shfl_xor_sync(0xFFFFFFFF, upper ? low : high, width);
}

// Folding in place would take half of a long loop's compile time. A thread reads only its own
// words.
__shared__ double staged_addends[kStagedSums][kThreads];

__device__ __noinline__ double FoldStaged(int count, bool live) {
  double x[kStagedSums];
#pragma unroll
  for (int k = 0; k < kStagedSums; ++k)
    x[k] = live && k < count ? staged_addends[k][threadIdx.x] : 0;
#pragma unroll
  for (int width = 1; width < kStagedSums; width *= 2) {
#pragma unroll
    for (int k = 0; k < kStagedSums; k += 2 * width) x[k] = Fold(x[k], x[k + width], width);
  }
  return x[0];
}

// Each lane gets the warp's total of the sum that it holds. The order is fixed, which an atomic
// add's would not be.
__device__ inline double WarpSum(double x, int width) {
  for (int distance = 16; distance >= width; distance /= 2) {
    x += __shfl_xor_sync(0xFFFFFFFF, x, distance);
  }
  return x;
}

// Writes this warp's share of the first `count` sums in x. `row` counts the slots of all sweeps.
__device__ __noinline__ void Deposit(double x, int width, int count, double* partials,
                                     long long row) {
  x = WarpSum(x, width);
  if (Lane() < count) partials[(row + Lane()) * (Step() / 32) + FirstEvent() / 32] = x;
}

// A warp has its own share of each bin of a scatter, whose rows start at `row`. Only lane k % 32
// ever touches that of bin k, so no atomic add is needed, and the order is fixed.
__device__ inline double& ShareOfBin(double* partials, long long row, Word bin) {
  return partials[(row + static_cast<long long>(bin)) * (Step() / 32) + FirstEvent() / 32];
}

__device__ inline void ClearBins(double* partials, long long row, Word size) {
#pragma unroll 1
  for (Word bin = Lane(); bin < size; bin += 32) ShareOfBin(partials, row, bin) = 0;
}

__device__ __noinline__ void Scatter(double* partials, long long row, Word size, bool live,
                                     Word index, double addend) {
#pragma unroll 1
  for (int other = 0; other < 32; ++other) {
    const Word bin = AsWord(__shfl_xor_sync(0xFFFFFFFF, AsReal(live ? index : size), other));
    const double theirs = __shfl_xor_sync(0xFFFFFFFF, addend, other);
    if (bin < size && bin % 32 == threadIdx.x % 32) ShareOfBin(partials, row, bin) += theirs;
  }
}

// Each block adds up the warps' shares of one sum. Only a sweep's own blocks have left any, so the
// order does not depend on the other sweeps.
__device__ inline void Reduce(long long blocks, long long slots, const double* sweeps,
                              const double* partials, double* totals) {
  __shared__ double by_warp[kThreads / 32];
  partials += blockIdx.x * blocks * (kThreads / 32);
  if (sweeps) blocks = OfSweep(sweeps, blockIdx.x / slots, 2);
  const long long warps = blocks * (kThreads / 32);
  double x = 0;
#pragma unroll 16
  for (long long k = threadIdx.x; k < warps; k += kThreads) x += partials[k];
  x = WarpSum(x, 1);
  if (Lane() == 0) by_warp[threadIdx.x / 32] = x;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int k = 1; k < kThreads / 32; ++k) x += by_warp[k];
  totals[blockIdx.x] = x;
}
