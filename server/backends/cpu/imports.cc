#include "server/backends/cpu/imports.h"

#include <dlfcn.h>

#include <bit>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "server/compiler/fold.h"
#include "server/compiler/lu.h"

namespace gradwire::backends::cpu {
namespace {

using compiler::Opcode;

double FoldOnHost(uint64_t opcode, double a, double b) {
  return std::bit_cast<double>(compiler::Fold(
      static_cast<Opcode>(opcode), std::bit_cast<uint64_t>(a), std::bit_cast<uint64_t>(b), 0));
}

template <auto kRoutine>
void EachLane(int64_t size, double* work, int64_t lanes) {
  for (int64_t lane = 0; lane < lanes; ++lane) kRoutine(size, work + lane, lanes);
}

// Such as Sleef_expd4_u10avx2. The number is the error bound in tenths of an ulp.
std::string SleefName(Opcode opcode, Maths maths, int lanes) {
  const bool quick = maths == Maths::kQuick && (opcode == Opcode::kSin || opcode == Opcode::kCos);
  const char* bound = quick ? "_u35" : opcode == Opcode::kErfc ? "_u15" : "_u10";
  // With no suffix SLEEF picks the instruction set itself, at the cost of a jump.
  const char* instructions = lanes == 8 ? "avx512f" : lanes == 4 ? "avx2" : "";
  return absl::StrCat("Sleef_", Name(opcode), "d", lanes, bound, instructions);
}

}  // namespace

int NativeLanes(const HostTarget& target) {
  const auto has = [&](const char* feature) {
    return absl::StrContains(target.features + ",", absl::StrCat("+", feature, ","));
  };
  return has("avx512f") ? 8 : has("avx2") && has("fma") ? 4 : 2;
}

Maths MathsFor(const compiler::Node& call) {
  // SLEEF bounds the error of lgamma only for positive arguments.
  if (call.opcode == Opcode::kLgamma) return Maths::kHost;
  if (!call.exact) return Maths::kQuick;
  // A cut such as log(x) >= log(a) must hold at x = a, and log(a) is computed on the host. In a sum
  // an event-only value is computed once, so its speed matters little.
  return call.event_only() ? Maths::kHost : Maths::kPrecise;
}

std::string ImportName(Opcode opcode, Maths maths) {
  return absl::StrCat("gw_", Name(opcode), maths == Maths::kQuick ? "_quick" : "");
}

absl::StatusOr<Symbols> FindImports(int lanes) {
  Symbols symbols = {
      {"gw_fold", reinterpret_cast<void*>(FoldOnHost)},
      {ImportName(Opcode::kFactor), reinterpret_cast<void*>(EachLane<lu::Factor>)},
      {ImportName(Opcode::kSubstitute), reinterpret_cast<void*>(EachLane<lu::Substitute>)},
      {ImportName(Opcode::kSubstituteAdjoint),
       reinterpret_cast<void*>(EachLane<lu::SubstituteAdjoint>)},
  };
  // By name, since SLEEF's header declares only the widths that this file is compiled for.
  for (const Opcode opcode : compiler::LibraryCalls()) {
    for (const Maths maths : {Maths::kPrecise, Maths::kQuick}) {
      const std::string name = SleefName(opcode, maths, lanes);
      void* address = dlsym(RTLD_DEFAULT, name.c_str());
      if (address == nullptr) return absl::FailedPreconditionError("SLEEF has no " + name);
      symbols[ImportName(opcode, maths)] = address;
    }
  }
  return symbols;
}

}  // namespace gradwire::backends::cpu
