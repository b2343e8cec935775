#include "Pipelines/Backend.h"

#include "Codegen/Common/Emitter.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

using namespace mlir;
using namespace mlir::bfp;

llvm::Expected<std::unique_ptr<llvm::TargetMachine>>
bfp::createTargetMachine(const Target &target) {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    llvm::InitializeAllAsmParsers();
  });
  llvm::Triple triple(target.getTriple());
  std::string error;
  const llvm::Target *backend =
      llvm::TargetRegistry::lookupTarget(triple, error);
  if (!backend)
    return llvm::createStringError(error);
  std::unique_ptr<llvm::MCSubtargetInfo> cpus(
      backend->createMCSubtargetInfo(triple, "", ""));
  if (!target.getCpu().empty() && !cpus->isCPUStringValid(target.getCpu()))
    return llvm::createStringError("unknown CPU '" + target.getCpu() +
                                   "' for " + triple.str());
  return std::unique_ptr<llvm::TargetMachine>(backend->createTargetMachine(
      triple, target.getCpu(), target.getLlvmFeatures(), {},
      llvm::Reloc::PIC_));
}

void bfp::optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);

  // Kernels need only tidying, and reassociation would undo their schedule.
  constexpr StringLiteral kForKernels =
      "lower-expect,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-"
      "mssa(loop-rotate,licm)";
  constexpr StringLiteral kForOtherCode =
      "sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa("
      "loop-rotate,licm,indvars),"
      "gvn,loop-vectorize,instcombine<no-verify-fixpoint>,simplifycfg";
  llvm::FunctionPassManager forKernels, forOtherCode;
  llvm::cantFail(builder.parsePassPipeline(forKernels, kForKernels));
  llvm::cantFail(builder.parsePassPipeline(forOtherCode, kForOtherCode));
  for (llvm::Function &function : module)
    if (!function.isDeclaration())
      (function.hasFnAttribute(kScheduledAttribute) ? forKernels : forOtherCode)
          .run(function, functions);
}

llvm::Expected<std::string> bfp::emitMachineCode(llvm::Module &module,
                                                 llvm::TargetMachine &machine,
                                                 llvm::CodeGenFileType type) {
  SmallString<0> bytes;
  llvm::raw_svector_ostream os(bytes);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, os, nullptr, type))
    return llvm::createStringError("LLVM cannot write this kind of file for " +
                                   machine.getTargetTriple().str());
  passes.run(module);
  return std::string(bytes);
}

llvm::Expected<std::string> bfp::linkSharedLibrary(StringRef object) {
  std::string name = llvm::sys::Process::GetEnv("CC").value_or("cc");
  llvm::ErrorOr<std::string> compiler = llvm::sys::findProgramByName(name);
  if (!compiler)
    return llvm::createStringError("linking a library needs the C compiler '" +
                                   name + "'; install it or set CC");
  SmallString<128> input, output;
  if (std::error_code error =
          llvm::sys::fs::createTemporaryFile("bfp", "o", input))
    return llvm::errorCodeToError(error);
  llvm::FileRemover removeInput(input);
  (input + ".so").toVector(output);
  llvm::FileRemover removeOutput(output);
  if (llvm::Error error = llvm::writeToOutput(input, [&](raw_ostream &os) {
        os << object;
        return llvm::Error::success();
      }))
    return error;
  // -Bsymbolic: an entry point must reach its own f_sizes, not another
  // library's.
  if (llvm::sys::ExecuteAndWait(*compiler,
                                {*compiler, "-shared", input, "-o", output,
                                 "-Wl,-Bsymbolic", "-Wl,--as-needed",
                                 "-l:libgomp.so.1", "-lm"}) != 0)
    return llvm::createStringError(*compiler + " failed to link the library");
  auto library = llvm::MemoryBuffer::getFile(output);
  if (!library)
    return llvm::createFileError(output, library.getError());
  return (*library)->getBuffer().str();
}
