#include "server/backends/cuda/driver.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"
#include "server/overload.h"

namespace gradwire::backends::cuda {
namespace {

// Those of which cuda.h says that the process must be relaunched, a failed assertion, uncorrectable
// memory and link errors, and the unknown error. By number, since older headers lack some.
constexpr int kPoisonous[] = {214, 220, 226, 700, 702, 710, 714, 715,
                              716, 717, 718, 719, 721, 810, 911, 999};

}  // namespace

absl::StatusOr<std::unique_ptr<Driver>> Driver::Load() {
  auto opened = SharedLibrary::Open({"libcuda.so.1"});
  if (!opened.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat("there is no NVIDIA driver (", opened.status().message(), ")"));
  }
  SharedLibrary& library = *opened;
  std::unique_ptr<Driver> driver(new Driver);
  Driver& api = *driver;
  GW_DRIVER_FUNCTIONS(GW_FIND_FUNCTION)
  GW_RETURN_IF_ERROR(library.status());
  return driver;
}

absl::Status Driver::Check(CUresult result, std::string_view doing, bool vital) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  if (std::ranges::count(kPoisonous, static_cast<int>(result)) > 0 ||
      (vital && result != CUDA_ERROR_OUT_OF_MEMORY)) {
    CUresult none = CUDA_SUCCESS;
    poison_.compare_exchange_strong(none, result);
  }
  const std::string message = absl::StrCat(std::string(doing), " failed with ", Describe(result));
  if (poison_ != CUDA_SUCCESS) return absl::UnavailableError(message);
  return result == CUDA_ERROR_OUT_OF_MEMORY ? Overloaded(message) : absl::InternalError(message);
}

absl::Status Driver::CheckOpening(CUresult result, std::string_view doing) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const bool taken = result == CUDA_ERROR_DEVICE_UNAVAILABLE || result == CUDA_ERROR_OUT_OF_MEMORY;
  return absl::FailedPreconditionError(
      absl::StrCat(std::string(doing), " failed with ", Describe(result),
                   taken ? ", as when another process holds it" : ""));
}

absl::Status Driver::Health() const {
  if (poison_ == CUDA_SUCCESS) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("a GPU failed with ", Describe(poison_),
                                             ", and only a new process can use it again"));
}

std::string Driver::Describe(CUresult result) const {
  const char* name = nullptr;  // The toolkit's stub of the driver leaves it null.
  cuGetErrorName(result, &name);
  return absl::StrCat(name != nullptr ? name : "an error", " (", static_cast<int>(result), ")");
}

}  // namespace gradwire::backends::cuda
