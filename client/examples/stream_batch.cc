// Streams a batch of events through a server, and prints a resonance's values and gradients.
//
//   stream_batch 127.0.0.1:50051

#include <cstdio>
#include <string>
#include <vector>

#include "connect.h"
#include "gradwire/client.h"
#include "gradwire/status_macros.h"

namespace gw = gradwire;

namespace {

absl::Status Run(const std::string& address) {
  // A relativistic Breit-Wigner line shape, with the mass and width of the rho meson in GeV.
  const gw::Expr m = gw::Column("m");
  const gw::Expr mass = gw::Parameter("mass", 0.775);
  const gw::Expr width = gw::Parameter("width", 0.149, {.lower = 0});
  const gw::Expr amplitude = mass * width / gw::Complex(mass * mass - m * m, -mass * width);
  GW_ASSIGN_OR_RETURN(const gw::Model model, gw::ScalarModel(gw::NormSqr(amplitude)));

  constexpr gw::Derivatives kGradient = gw::Derivatives::kGradient;
  GW_ASSIGN_OR_RETURN(const gw::Client client, Connect(address));
  GW_ASSIGN_OR_RETURN(const gw::Kernel kernel,
                      client.Compile(model, {.uses = {{.derivatives = kGradient}}}));

  std::vector<double> masses(100'000);
  for (size_t row = 0; row < masses.size(); ++row) masses[row] = 0.4 + row / 100'000.0;

  // Call Next once for each batch. Only the batch in hand is ever in memory.
  GW_ASSIGN_OR_RETURN(gw::EvaluateStream stream,
                      kernel.Stream({model.start_values()}, {.derivatives = kGradient}));
  GW_ASSIGN_OR_RETURN(const std::vector<gw::Evaluation> at_points, stream.Next({{"m", masses}}));
  GW_RETURN_IF_ERROR(stream.Finish());

  const gw::Evaluation& result = at_points[0];
  GW_ASSIGN_OR_RETURN(const gw::ServerStatus status, client.Status());
  std::printf("%zu events evaluated on the %s backend\n", result.values.size(),
              status.backend.c_str());
  std::printf("%8s %12s %12s %12s\n", "m", "value", "d/d mass", "d/d width");
  for (size_t row = 12'500; row <= 62'500; row += 12'500) {
    std::printf("%8.3f %12.6f %12.6f %12.6f\n", masses[row], result.values[row],
                result.gradients[2 * row], result.gradients[2 * row + 1]);
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || argv[1][0] == '-') {
    std::fprintf(
        stderr,
        "usage: stream_batch ADDRESS[,ADDRESS...], such as 127.0.0.1:50051 or unix:/path\n");
    return 2;
  }
  const absl::Status status = Run(argv[1]);
  if (!status.ok())
    std::fprintf(stderr, "stream_batch: %s\n", std::string(status.message()).c_str());
  return status.ok() ? 0 : 1;
}
