// Prints what the C++ client makes of a saved model on replicas, for a test in Python to compare.
//
// Usage: sum_on_replicas MODEL SHARDS ADDRESS...

#include <cstdio>
#include <string>
#include <vector>

#include "gradwire/client.h"
#include "gradwire/model_file.h"
#include "gradwire/status_macros.h"
#include "tests/client/cpp/for_python.h"

namespace gradwire {
namespace {

absl::Status Run(const Invocation& given) {
  const auto& [model_file, shards, addresses, xs, weights] = given;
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

int main(int count, char** words) { return gradwire::RunForPython(count, words, gradwire::Run); }
