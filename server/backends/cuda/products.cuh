// Sums over events of products of columns. Column k of event e is values[k * stride + e], a block's
// x is its job, and the blocks along y share the events. A job is a list of columns' numbers, in
// which a negative one stands for no column.

__device__ inline double WeightOf(const double* weights, long long squared, long long event) {
  const double weight = weights ? weights[event] : 1.0;
  return squared != 0 ? weight * weight : weight;
}

// A job is a scale and two columns, of which the second may be none. Each warp writes the sum of
// their product, and that of its magnitude.
__device__ inline void SumPairs(long long events, long long stride, long long squared,
                                const double* weights, const double* values, const double* jobs,
                                double* out) {
  const long long scale = (long long)jobs[3LL * blockIdx.x];
  const long long left = (long long)jobs[3LL * blockIdx.x + 1];
  const long long right = (long long)jobs[3LL * blockIdx.x + 2];
  double sum = 0;
  double size = 0;
#pragma unroll 2
  for (long long event = FirstEvent(); event < events; event += Step()) {
    const double weight = WeightOf(weights, squared, event);
    const double product = weight * values[scale * stride + event] * values[left * stride + event] *
                           (right < 0 ? 1.0 : values[right * stride + event]);
    sum += weight != 0 ? product : 0.0;
    size += weight != 0 ? fabs(product) : 0.0;
  }
  sum = WarpSum(Fold(sum, size, 1), 2);
  if (Lane() < 2) out[Thread() / 32 * 2 + Lane()] = sum;
}

// A job is a scale, kTileSide rows and as many columns. Each block writes their matrix. It brings
// 32 events at a time into shared memory, and a thread keeps its elements in registers.
__device__ inline void SumTile(long long events, long long stride, long long squared,
                               const double* weights, const double* values, const double* jobs,
                               double* out) {
  constexpr int kAcross = 16, kDown = kThreads / kAcross;
  constexpr int kRows = kTileSide / kDown, kColumns = kTileSide / kAcross;
  // The odd length puts the events of one column in different banks.
  __shared__ double staged[32][2 * kTileSide + 1];
  const double* job = jobs + (1 + 2LL * kTileSide) * blockIdx.x;
  const int down = threadIdx.x / kAcross, across = threadIdx.x % kAcross;
  double sums[kRows][kColumns] = {};

  for (long long first = 32LL * blockIdx.y; first < events; first += 32LL * gridDim.y) {
    const long long event = first + Lane();
    const double weight = event < events ? WeightOf(weights, squared, event) : 0.0;
    const double scale = weight != 0 ? weight * values[(long long)job[0] * stride + event] : 0.0;
#pragma unroll 8
    for (int k = threadIdx.x / 32; k < 2 * kTileSide; k += kThreads / 32) {
      const long long column = (long long)job[1 + k];
      const double value = weight != 0 && column >= 0 ? values[column * stride + event] : 0.0;
      staged[Lane()][k] = k < kTileSide ? scale * value : value;
    }
    __syncthreads();
    const int count = events - first < 32 ? (int)(events - first) : 32;
#pragma unroll 2
    for (int k = 0; k < count; ++k) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const double left = staged[k][down + i * kDown];
#pragma unroll
        for (int j = 0; j < kColumns; ++j) {
          sums[i][j] = fma(left, staged[k][kTileSide + across + j * kAcross], sums[i][j]);
        }
      }
    }
    __syncthreads();
  }

  out += Thread() / kThreads * kTileSide * kTileSide;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
#pragma unroll
    for (int j = 0; j < kColumns; ++j) {
      out[(down + i * kDown) * kTileSide + across + j * kAcross] = sums[i][j];
    }
  }
}
