#include "tests/emulator/cubin.h"

#include <cstring>

#include "server/backends/cuda/elf_file.h"

namespace gradwire::emulator {
namespace {

using backends::cuda::ElfFile;

constexpr std::string_view kMarker = "gradwire emulated source\n";

}  // namespace

std::string AttachSource(std::string elf, std::string_view source) {
  // The reader has only the headers to go by, so the marker goes where they say the file ends.
  elf.resize(ElfFile(elf.data()).Size());
  elf.append(kMarker).append(source).push_back('\0');
  return elf;
}

std::optional<Cubin> ReadCubin(const char* image) {
  if (std::strncmp(image, ELFMAG, SELFMAG) != 0) return std::nullopt;
  const ElfFile elf(image);
  const char* trailer = image + elf.Size();
  if (std::strncmp(trailer, kMarker.data(), kMarker.size()) != 0) return std::nullopt;

  Cubin cubin{.architecture = elf.Architecture(), .source = trailer + kMarker.size()};
  for (const auto& [name, symbol] : elf.Kernels()) {
    cubin.kernels[name] = {elf.MostThreads(name), elf.Attribute(ElfFile::kRegisterCount, symbol)};
  }
  return cubin;
}

}  // namespace gradwire::emulator
