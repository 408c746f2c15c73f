// Stands in for libnvrtc: the real one does all the work, and each cubin gains its source.

#include <dlfcn.h>
#include <nvrtc.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "tests/emulator/cubin.h"

// What an nvrtcProgram points to.
struct _nvrtcProgram {  // NOLINT(bugprone-reserved-identifier): nvrtc.h chose the name.
  nvrtcProgram real;
  std::string source;
};

namespace {

void* RealSymbol(const char* name) {
  // By path, because the soname now finds this library.
  static void* const library = dlopen(REAL_NVRTC, RTLD_NOW | RTLD_LOCAL);
  void* symbol = library == nullptr ? nullptr : dlsym(library, name);
  if (symbol == nullptr) {
    std::fprintf(stderr, "emulated NVRTC: cannot load %s from %s\n", name, REAL_NVRTC);
    std::abort();
  }
  return symbol;
}

#define REAL(function) reinterpret_cast<decltype(&(function))>(RealSymbol(#function))

nvrtcProgram Unwrap(nvrtcProgram program) { return program == nullptr ? nullptr : program->real; }

// Leaves `image` empty if the real compiler made no cubin, as for a virtual architecture.
nvrtcResult GetImage(nvrtcProgram program, std::string& image) {
  size_t size = 0;
  nvrtcResult result = REAL(nvrtcGetCUBINSize)(Unwrap(program), &size);
  if (result != NVRTC_SUCCESS || size == 0) return result;
  image.resize(size);
  result = REAL(nvrtcGetCUBIN)(program->real, image.data());
  if (result == NVRTC_SUCCESS) image = gradwire::emulator::AttachSource(image, program->source);
  return result;
}

}  // namespace

// It follows the emulated driver, so that a test can stand it in for an older release.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  const nvrtcResult result = REAL(nvrtcVersion)(major, minor);
  const char* setting = std::getenv("GRADWIRE_EMULATED_VERSION");
  if (result != NVRTC_SUCCESS || setting == nullptr) return result;
  *major = std::stoi(setting) / 1000;
  *minor = std::stoi(setting) % 1000 / 10;
  return result;
}

const char* nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString)(result); }

nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return REAL(nvrtcGetNumSupportedArchs)(count); }

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  return REAL(nvrtcGetSupportedArchs)(architectures);
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int header_count, const char* const* headers,
                               const char* const* header_names) {
  const nvrtcResult result =
      REAL(nvrtcCreateProgram)(program, source, name, header_count, headers, header_names);
  if (result == NVRTC_SUCCESS) *program = new _nvrtcProgram{*program, source};
  return result;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  return REAL(nvrtcCompileProgram)(Unwrap(program), count, options);
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return REAL(nvrtcGetProgramLogSize)(Unwrap(program), size);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return REAL(nvrtcGetProgramLog)(Unwrap(program), log);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  if (size == nullptr) return NVRTC_ERROR_INVALID_INPUT;
  std::string image;
  const nvrtcResult result = GetImage(program, image);
  if (result == NVRTC_SUCCESS) *size = image.size();
  return result;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  if (cubin == nullptr) return NVRTC_ERROR_INVALID_INPUT;
  std::string image;
  const nvrtcResult result = GetImage(program, image);
  if (result == NVRTC_SUCCESS) image.copy(cubin, image.size());
  return result;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  if (program == nullptr || *program == nullptr) return REAL(nvrtcDestroyProgram)(program);
  const nvrtcResult result = REAL(nvrtcDestroyProgram)(&(*program)->real);
  delete *program;
  *program = nullptr;
  return result;
}
