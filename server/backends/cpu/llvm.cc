#include "server/backends/cpu/llvm.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>

#include <mutex>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"

namespace gradwire::backends::cpu {
namespace {

std::string Take(char* message) {
  std::string text = message == nullptr ? "" : message;
  LLVMDisposeMessage(message);
  return text;
}

LLVMMemoryBufferRef BufferOf(const std::string& bytes) {
  return LLVMCreateMemoryBufferWithMemoryRangeCopy(bytes.data(), bytes.size(), "kernel");
}

}  // namespace

void InitialiseLlvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
  });
}

HostTarget DetectHost() {
  return {Take(LLVMGetDefaultTargetTriple()), Take(LLVMGetHostCPUName()),
          Take(LLVMGetHostCPUFeatures())};
}

CompileJob LlvmJob(const HostTarget& target, std::string source, bool keep_order) {
  // The level is what CompileWithLlvm uses. It stands here so that a change renews the cache.
  // LLVM's time is up to cubic in the loads and stores that it weighs at once, so that is capped.
  // Its scheduler after register allocation gains nothing on a processor that reorders by itself.
  return {"llvm",
          LLVM_VERSION_STRING,
          {target.triple, target.processor, target.features, "O2",
           "-combiner-tokenfactor-inline-limit=16", "-dag-maps-huge-region=128", "-disable-post-ra",
           keep_order ? "-enable-misched=0" : "-enable-misched=1"},
          std::move(source)};
}

// Only the code generator runs: the graph is already simplified, and in explicit vectors.
absl::StatusOr<std::string> CompileWithLlvm(const CompileJob& job) {
  InitialiseLlvm();
  std::vector<const char*> flags = {"gradwire"};
  for (size_t k = 4; k < job.options.size(); ++k) flags.push_back(job.options[k].c_str());
  LLVMParseCommandLineOptions(static_cast<int>(flags.size()), flags.data(), nullptr);
  const char* triple = job.options.at(0).c_str();
  char* message = nullptr;
  LLVMTargetRef target = nullptr;
  if (LLVMGetTargetFromTriple(triple, &target, &message) != 0) {
    return absl::InternalError(Take(message));
  }
  LLVMTargetMachineRef machine =
      LLVMCreateTargetMachine(target, triple, job.options.at(1).c_str(), job.options.at(2).c_str(),
                              LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall);
  LLVMContextRef context = LLVMContextCreate();
  const absl::Cleanup dispose = [&] {
    LLVMContextDispose(context);  // And the module with it.
    LLVMDisposeTargetMachine(machine);
  };

  LLVMModuleRef module = nullptr;
  if (LLVMParseIRInContext(context, BufferOf(job.source), &module, &message) != 0) {
    return absl::InternalError(Take(message));
  }
  const bool broken = LLVMVerifyModule(module, LLVMReturnStatusAction, &message) != 0;
  if (const std::string why = Take(message); broken) return absl::InternalError(why);
  LLVMSetTarget(module, triple);

  LLVMMemoryBufferRef object = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMObjectFile, &message, &object) !=
      0) {
    return absl::InternalError(Take(message));
  }
  std::string bytes(LLVMGetBufferStart(object), LLVMGetBufferSize(object));
  LLVMDisposeMemoryBuffer(object);
  return bytes;
}

}  // namespace gradwire::backends::cpu
