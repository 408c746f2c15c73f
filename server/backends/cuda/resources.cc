#include "server/backends/cuda/resources.h"

#include <algorithm>

#include "server/backends/cuda/elf_file.h"
#include "server/backends/cuda/emit_cuda.h"

namespace gradwire::backends::cuda {
namespace {

struct Multiprocessor {
  int64_t threads, shared_kib;
};

Multiprocessor MultiprocessorOf(int architecture) {
  // clang-format off
  switch (architecture) {
    case 70: case 72: return {2048, 96};
    case 75: return {1024, 64};
    case 80: return {2048, 164};
    case 87: return {1536, 164};
    case 90: case 100: case 103: return {2048, 228};
    case 101: case 110: return {1536, 228};
    default: return architecture < 70 ? Multiprocessor{2048, 64} : Multiprocessor{1536, 100};
  }
  // clang-format on
}

uint32_t ResidentThreads(const Resources& resources, int architecture) {
  constexpr int64_t kRegisters = 65536;
  const Multiprocessor most = MultiprocessorOf(architecture);
  // Registers are handed out eight at a time. From sm_80 the system takes 1 KiB of each block's
  // shared memory, which from sm_90 the cubin counts.
  const int64_t registers = std::max<int64_t>(1, CeilDiv(resources.registers, 8)) * 8;
  const int64_t reserved = architecture >= 80 && architecture < 90 ? 1024 : 0;
  const int64_t shared = std::max<int64_t>(1, resources.shared_bytes + reserved);
  return kThreadsPerBlock *
         std::min({most.threads / kThreadsPerBlock, kRegisters / (registers * kThreadsPerBlock),
                   most.shared_kib * 1024 / shared});
}

}  // namespace

std::vector<Resources> ResourcesOf(const std::string& cubin) {
  const ElfFile elf(cubin.data());
  std::vector<Resources> all;
  for (const auto& [name, symbol] : elf.Kernels()) {
    Resources resources{name, elf.Attribute(ElfFile::kRegisterCount, symbol),
                        elf.Attribute(ElfFile::kStackSize, symbol),
                        static_cast<uint32_t>(elf.Find(".nv.shared." + name).sh_size)};
    resources.resident_threads = ResidentThreads(resources, elf.Architecture());
    all.push_back(resources);
  }
  return all;
}

}  // namespace gradwire::backends::cuda
