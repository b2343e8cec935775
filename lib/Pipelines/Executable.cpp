#include "bfp/Pipelines/Executable.h"

#include "Pipelines/EmulatedRuntime.h"
#include "bfp/Conversion/Passes.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/EPCDynamicLibrarySearchGenerator.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"

using namespace mlir;
using namespace mlir::bfp;

static std::string getInvokerName(const Twine &function) {
  return (function + ".invoke").str();
}

static void addInvoker(llvm::Module &module, const Twine &name) {
  llvm::Function *callee = module.getFunction(name.str());
  // Only invokers are looked up, and an entry point must not shadow the C
  // library.
  callee->setLinkage(llvm::Function::InternalLinkage);
  llvm::IRBuilder<> b(module.getContext());
  auto *invoker = llvm::Function::Create(
      llvm::FunctionType::get(b.getPtrTy(), b.getPtrTy(), false),
      llvm::Function::ExternalLinkage, getInvokerName(name), module);
  b.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", invoker));
  SmallVector<llvm::Value *> arguments;
  for (llvm::Argument &parameter : callee->args()) {
    llvm::Value *slot = b.CreateConstGEP1_64(b.getInt64Ty(), invoker->getArg(0),
                                             parameter.getArgNo());
    arguments.push_back(b.CreateLoad(parameter.getType(), slot));
  }
  b.CreateRet(b.CreateCall(callee, arguments));
}

static void defineEmulatedRuntime(llvm::orc::LLJIT &jit) {
  llvm::orc::SymbolMap symbols;
  for (auto [name, address] : getEmulatedRuntime())
    symbols[jit.mangleAndIntern(name)] = {
        llvm::orc::ExecutorAddr::fromPtr(address),
        llvm::JITSymbolFlags::Exported};
  llvm::cantFail(
      jit.getMainJITDylib().define(llvm::orc::absoluteSymbols(symbols)));
}

void Executable::announceCall(ArrayRef<GpuEmulator::Buffer> buffers) const {
  if (emulator)
    prepareEmulatedCall(*emulator, buffers);
}

Executable::Executable() = default;
Executable::Executable(Executable &&) noexcept = default;
Executable::~Executable() = default;

llvm::Expected<Executable> Executable::load(Compilation compilation) {
  if (llvm::Error error = compilation.getTarget().verifyRunsOnHost())
    return llvm::createStringError(llvm::toString(std::move(error)) +
                                   "; emulate it instead");
  for (const Signature &signature : compilation.getSignatures()) {
    addInvoker(compilation.getModule(), signature.name);
    addInvoker(compilation.getModule(), signature.name + kSizesSuffix);
  }
  llvm::Expected<std::string> object = compilation.emitHostObject();
  if (!object)
    return object.takeError();

  Executable executable;
  if (llvm::Error error =
          llvm::orc::LLJITBuilder().create().moveInto(executable.jit))
    return error;
  llvm::orc::LLJIT &jit = *executable.jit;
  // A failed look-up says only what it could not finish; the session knows why.
  auto cause = std::make_shared<std::string>();
  jit.getExecutionSession().setErrorReporter([cause](llvm::Error error) {
    *cause = llvm::toString(std::move(error));
  });
  for (const char *library : {"libgomp.so.1", "libm.so.6", "libgcc_s.so.1"}) {
    auto generator = llvm::orc::EPCDynamicLibrarySearchGenerator::Load(
        jit.getExecutionSession(), library);
    if (!generator)
      return generator.takeError();
    jit.getMainJITDylib().addGenerator(std::move(*generator));
  }
  if (compilation.hasDeviceCode()) {
    std::string kernels = llvm::cantFail(compilation.emit(Artifact::Llvm));
    if (llvm::Error error =
            GpuEmulator::create(kernels).moveInto(executable.emulator))
      return error;
    defineEmulatedRuntime(jit);
  }
  if (llvm::Error error =
          jit.addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(*object)))
    return error;

  for (const Signature &signature : compilation.getSignatures()) {
    Function function{signature};
    for (auto [invoker, suffix] :
         {std::pair<Invoker *, StringRef>{&function.run, ""},
          {&function.getSizes, kSizesSuffix}}) {
      llvm::Expected<llvm::orc::ExecutorAddr> address =
          jit.lookup(getInvokerName(signature.name + suffix));
      if (!address) {
        std::string failure = llvm::toString(address.takeError());
        return llvm::createStringError(cause->empty() ? failure : *cause);
      }
      *invoker = address->toPtr<Invoker>();
    }
    executable.functions.push_back(std::move(function));
  }
  return executable;
}
