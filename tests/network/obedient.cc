// obedient.py on the C++ client. That file gives the arguments and the commands.

#include <chrono>
#include <iomanip>
#include <iostream>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gradwire/client.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

Columns Events(int count) {
  std::vector<double> xs(count);
  for (int k = 0; k < count; ++k) xs[k] = 1.0 * k / count;
  return {{"x", std::move(xs)}};
}

absl::Status Sum(const Kernel& kernel, const Dataset& data, int seconds) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  std::set<std::pair<double, double>> seen;
  while (seen.empty() || std::chrono::steady_clock::now() < end) {
    GW_ASSIGN_OR_RETURN(const PointSum total,
                        kernel.Sum(data, {0.5}, {Summand::kLog, Derivatives::kGradient}));
    seen.emplace(total.value, total.gradient[0]);
  }
  for (const auto& [value, slope] : seen) std::cout << value << " " << slope << " ";
  return absl::OkStatus();
}

absl::Status Evaluate(const Kernel& kernel, int count) {
  GW_ASSIGN_OR_RETURN(const Evaluation result, kernel.Evaluate(Events(count), {0.5}));
  long double total = 0;
  for (size_t k = 0; k < result.values.size(); ++k) total += k * result.values[k];
  std::cout << total;
  return absl::OkStatus();
}

absl::Status Obey(const std::vector<std::string>& addresses, const ConnectOptions& options) {
  GW_ASSIGN_OR_RETURN(const Client client, addresses.size() > 1
                                               ? Client::Connect(addresses, options)
                                               : Client::Connect(addresses[0], options));
  const Expr x = Column("x");
  GW_ASSIGN_OR_RETURN(const Model model, ScalarModel(1.0 + Parameter("a", 0.5) * (x * x)));
  GW_ASSIGN_OR_RETURN(const Kernel kernel, client.Compile(model));
  std::cout << std::setprecision(17) << "0\n";  // Reading flushes it.
  const auto shards = static_cast<uint32_t>(2 * addresses.size());
  std::optional<Dataset> data;
  std::string command;
  for (int count = 0; std::cin >> command >> count; std::cout << "\n") {
    if (command == "upload") {
      GW_ASSIGN_OR_RETURN(const Dataset uploaded, client.Upload(Events(count), {.shards = shards}));
      data = uploaded;
      std::cout << uploaded.row_count();
    } else if (command == "sum" && data) {
      GW_RETURN_IF_ERROR(Sum(kernel, *data, count));
    } else {
      GW_RETURN_IF_ERROR(Evaluate(kernel, count));
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace gradwire

int main(int count, char** words) {
  if (count < 4) return 2;
  const absl::Status status = gradwire::Obey(
      {words + 3, words + count}, {.restart_wait = std::chrono::seconds(std::stoi(words[1])),
                                   .replica_timeout = std::chrono::seconds(std::stoi(words[2]))});
  if (!status.ok()) std::cout << "error " << status.message() << "\n";
}
