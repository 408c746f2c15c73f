// Draws samples as Envelope::Attempt does on the host, with a thread for each sample. The loop that
// evaluates the density runs between these two.
//
// Candidate k of sample s has the place k * samples + s, so neighbouring threads touch neighbouring
// words. A sample's record has its count, and then the state of its generator.

constexpr int kRecordWords = 5;

__device__ inline Word RotateLeft(Word x, int bits) { return x << bits | x >> (64 - bits); }

// RandomStream::Uniform.
__device__ inline double NextUniform(Word& a, Word& b, Word& c, Word& d) {
  const Word word = RotateLeft(a + d, 23) + a, shifted = b << 17;
  c ^= a;
  d ^= b;
  b ^= c;
  a ^= d;
  c ^= shifted;
  d = RotateLeft(d, 45);
  return (static_cast<double>(static_cast<long long>(word >> 12)) + 0.5) * 0x1p-52;
}

// `histograms` has for each axis the lengths of its bins and of its guide, and then its lows,
// highs, sparseness, starts and guide.
__device__ inline void Propose(long long samples, long long candidates, long long axes,
                               const double* records, const double* histograms, double* values,
                               double* ratios, double* thresholds) {
  const long long sample = FirstEvent();
  if (sample >= samples) return;
  const double* record = records + sample * kRecordWords;
  Word a = AsWord(record[1]), b = AsWord(record[2]), c = AsWord(record[3]), d = AsWord(record[4]);
  const long long places = samples * candidates;
#pragma unroll 1
  for (long long place = sample; place < places; place += samples) {
    thresholds[place] = NextUniform(a, b, c, d);
    double ratio = 1;
    const double* histogram = histograms;
#pragma unroll 1
    for (long long axis = 0; axis < axes; ++axis) {
      const long long bins = AsWord(histogram[0]), steps = AsWord(histogram[1]);
      const double *lows = histogram + 2, *highs = lows + bins, *sparseness = highs + bins;
      const double *starts = sparseness + bins, *guide = starts + bins + 1;
      const double uniform = NextUniform(a, b, c, d);
      long long bin = AsWord(guide[static_cast<long long>(uniform * steps)]);
      while (starts[bin + 1] <= uniform) ++bin;
      const double x = lows[bin] + (uniform - starts[bin]) * sparseness[bin];
      values[axis * places + place] = highs[bin] < x ? highs[bin] : x;
      ratio *= sparseness[bin];
      histogram = guide + steps;
    }
    ratios[place] = ratio;
  }
}

// A sample's part of `out` has a word that is 1 if it was drawn, and then `longest` for each axis.
// It goes through the host's batches, so as to give up on whatever the host would refuse.
__device__ inline void Accept(long long samples, long long candidates, long long axes,
                              long long longest, double height, double integral,
                              const double* records, const double* values, const double* ratios,
                              const double* thresholds, const double* densities, double* out) {
  const long long sample = FirstEvent();
  if (sample >= samples) return;
  const long long count = AsWord(records[sample * kRecordWords]);
  out += sample * (1 + axes * longest);
  long long accepted = 0, next = 0;
  bool usual = true;
  while (usual && accepted < count) {
    const double left = count - accepted;
    const double enough = (left + 2 * sqrt(left)) * height / integral + 8;
    const long long end = next + (enough < kBatch ? static_cast<long long>(enough) : kBatch);
    usual = end <= candidates;
#pragma unroll 1
    for (; usual && next < end; ++next) {
      const long long place = next * samples + sample;
      const double density = densities[place], ratio = ratios[place] * density;
      const double threshold = thresholds[place] * height;
      usual = density >= 0 && ratio <= height;
      if (accepted == count || !(ratio > threshold)) continue;
#pragma unroll 1
      for (long long axis = 0; axis < axes; ++axis) {
        out[1 + axis * longest + accepted] = values[axis * samples * candidates + place];
      }
      ++accepted;
    }
  }
  out[0] = usual;
}
