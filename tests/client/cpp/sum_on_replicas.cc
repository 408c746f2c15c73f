// Prints what the C++ client makes of a saved model on replicas, for a test in Python to compare.
//
// Usage: sum_on_replicas MODEL SHARDS ADDRESS... Each line of its input is an event's x and weight.

#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "gradwire/client.h"
#include "gradwire/model_file.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

void Print(const char* name, const std::vector<double>& numbers) {
  std::printf("%s", name);
  for (const double number : numbers) std::printf(" %a", number);
  std::printf("\n");
}

absl::Status Run(const std::string& model_file, uint32_t shards,
                 const std::vector<std::string>& addresses) {
  std::vector<double> xs, weights;
  for (double x = 0, weight = 0; std::cin >> x >> weight;) {
    xs.push_back(x);
    weights.push_back(weight);
  }
  GW_ASSIGN_OR_RETURN(const Expr root, LoadExpression(model_file));
  GW_ASSIGN_OR_RETURN(const Model model, ScalarModel(root));
  GW_ASSIGN_OR_RETURN(const Client client, Client::Connect(addresses));
  GW_ASSIGN_OR_RETURN(const Kernel kernel, client.Compile(model));
  GW_ASSIGN_OR_RETURN(const Dataset dataset,
                      client.Upload({{"x", xs}}, {.weights = weights, .shards = shards}));
  GW_ASSIGN_OR_RETURN(
      const PointSum sum,
      kernel.Sum(dataset, {0.9, 1.1}, {Summand::kLog, Derivatives::kHessian, {}, true}));
  GW_ASSIGN_OR_RETURN(const auto replicas, client.Replicas());

  std::vector<double> held;
  for (const auto& [address, status] : replicas) {
    GW_RETURN_IF_ERROR(status.status());
    held.push_back(static_cast<double>(status->memory.dataset_count));
  }
  std::printf("%s\n", dataset.id().c_str());
  Print("held", held);
  Print("weight_sum", {dataset.weight_sum()});
  Print("value", {sum.value});
  Print("gradient", sum.gradient);
  Print("hessian", sum.hessian);
  Print("outer", sum.moments.value_or(Moments()).outer);
  return absl::OkStatus();
}

}  // namespace
}  // namespace gradwire

int main(int count, char** words) {
  uint32_t shards = 0;
  const absl::Status status =
      count < 4 || !absl::SimpleAtoi(words[2], &shards)
          ? absl::InvalidArgumentError("usage: sum_on_replicas MODEL SHARDS ADDRESS...")
          : gradwire::Run(words[1], shards, {words + 3, words + count});
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
