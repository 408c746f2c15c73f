// For the programs whose results a test in Python compares with its own.

#pragma once

#include <cstdint>
#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"

namespace gradwire {

// The arguments SUBJECT SHARDS ADDRESS..., and the input, which has an x and a weight on each line.
struct Invocation {
  std::string subject;
  uint32_t shards = 0;
  std::vector<std::string> addresses;
  std::vector<double> xs, weights;
};

// One line, with every bit of each number.
inline void Print(const char* name, const std::vector<double>& numbers) {
  std::printf("%s", name);
  for (const double number : numbers) std::printf(" %a", number);
  std::printf("\n");
}

// Returns the exit code.
inline int RunForPython(int count, char** words, absl::Status (*run)(const Invocation&)) {
  Invocation given;
  if (count < 4 || !absl::SimpleAtoi(words[2], &given.shards)) {
    std::cerr << "usage: " << words[0] << " SUBJECT SHARDS ADDRESS...\n";
    return 2;
  }
  given.subject = words[1];
  given.addresses.assign(words + 3, words + count);
  for (double x = 0, weight = 0; std::cin >> x >> weight;) {
    given.xs.push_back(x);
    given.weights.push_back(weight);
  }
  const absl::Status status = run(given);
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}

}  // namespace gradwire
