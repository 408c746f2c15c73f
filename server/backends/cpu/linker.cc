#include "server/backends/cpu/linker.h"

#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Orc.h>

#include <future>
#include <utility>

#include "gradwire/status_macros.h"
#include "server/backends/cpu/llvm.h"

namespace gradwire::backends::cpu {
namespace {

absl::Status Check(LLVMErrorRef error) {
  if (error == nullptr) return absl::OkStatus();
  char* message = LLVMGetErrorMessage(error);
  absl::Status status = absl::InternalError(std::string("loading compiled code: ") + message);
  LLVMDisposeErrorMessage(message);
  return status;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Linker>> Linker::Make(Symbols imports) {
  InitialiseLlvm();
  LLVMOrcLLJITRef jit = nullptr;
  GW_RETURN_IF_ERROR(Check(LLVMOrcCreateLLJIT(&jit, nullptr)));
  return std::make_shared<Linker>(jit, std::move(imports));
}

Linker::Linker(LLVMOrcLLJITRef jit, Symbols imports) : jit_(jit), imports_(std::move(imports)) {}

Linker::~Linker() { Check(LLVMOrcDisposeLLJIT(jit_)).IgnoreError(); }

absl::StatusOr<LLVMOrcJITDylibRef> Linker::TakeLibrary() {
  if (!spare_.empty()) {
    LLVMOrcJITDylibRef library = spare_.back();
    spare_.pop_back();
    return library;
  }
  // So that unloading never needs memory.
  if (spare_.capacity() <= library_count_) spare_.reserve(2 * library_count_ + 1);
  LLVMOrcJITDylibRef library = LLVMOrcExecutionSessionCreateBareJITDylib(
      LLVMOrcLLJITGetExecutionSession(jit_), std::to_string(library_count_++).c_str());

  std::vector<LLVMOrcCSymbolMapPair> pairs;
  pairs.reserve(imports_.size());
  constexpr uint8_t kFlags = LLVMJITSymbolGenericFlagsExported | LLVMJITSymbolGenericFlagsCallable;
  for (const auto& [name, address] : imports_) {
    pairs.push_back({LLVMOrcLLJITMangleAndIntern(jit_, name.c_str()),
                     {reinterpret_cast<uint64_t>(address), {kFlags, 0}}});
  }
  GW_RETURN_IF_ERROR(
      Check(LLVMOrcJITDylibDefine(library, LLVMOrcAbsoluteSymbols(pairs.data(), pairs.size()))));
  // LLVM calls the C library for what a processor has no instruction for, such as floor.
  LLVMOrcDefinitionGeneratorRef process = nullptr;
  GW_RETURN_IF_ERROR(Check(LLVMOrcCreateDynamicLibrarySearchGeneratorForProcess(
      &process, LLVMOrcLLJITGetGlobalPrefix(jit_), nullptr, nullptr)));
  LLVMOrcJITDylibAddGenerator(library, process);
  return library;
}

// A library that could not be emptied is never used again.
void LoadedCode::Unload::operator()(LLVMOrcResourceTrackerRef object) const {
  const std::lock_guard lock(linker->mutex_);
  if (Check(LLVMOrcResourceTrackerRemove(object)).ok()) linker->spare_.push_back(library);
  LLVMOrcReleaseResourceTracker(object);
}

absl::StatusOr<LoadedCode> LoadedCode::Load(const std::shared_ptr<Linker>& linker,
                                            const std::string& object) {
  LoadedCode code;  // It outlives the lock, which unloading takes too.
  const std::lock_guard lock(linker->mutex_);
  GW_ASSIGN_OR_RETURN(LLVMOrcJITDylibRef library, linker->TakeLibrary());
  code.object_ = {LLVMOrcJITDylibCreateResourceTracker(library), Unload{linker, library}};
  GW_RETURN_IF_ERROR(Check(LLVMOrcLLJITAddObjectFileWithRT(
      linker->jit_, code.object_.get(),
      LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), "kernel"))));
  return code;
}

absl::StatusOr<uint64_t> LoadedCode::AddressOf(const char* function) const {
  using Answer = std::promise<absl::StatusOr<uint64_t>>;
  const auto take = [](LLVMErrorRef error, LLVMOrcCSymbolMapPairs found, size_t, void* context) {
    const absl::Status status = Check(error);
    static_cast<Answer*>(context)->set_value(
        status.ok() ? absl::StatusOr<uint64_t>(found->Sym.Address) : status);
  };
  const auto& [linker, library] = object_.get_deleter();
  const std::lock_guard lock(linker->mutex_);
  LLVMOrcCJITDylibSearchOrderElement place{library, LLVMOrcJITDylibLookupFlagsMatchAllSymbols};
  LLVMOrcCLookupSetElement symbol{LLVMOrcLLJITMangleAndIntern(linker->jit_, function),
                                  LLVMOrcSymbolLookupFlagsRequiredSymbol};
  Answer answer;
  auto address = answer.get_future();
  LLVMOrcExecutionSessionLookup(LLVMOrcLLJITGetExecutionSession(linker->jit_),
                                LLVMOrcLookupKindStatic, &place, 1, &symbol, 1, take, &answer);
  return address.get();
}

}  // namespace gradwire::backends::cpu
