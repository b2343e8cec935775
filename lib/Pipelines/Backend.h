// The LLVM side of compilation.

#ifndef BFP_LIB_PIPELINES_BACKEND_H
#define BFP_LIB_PIPELINES_BACKEND_H

#include "bfp/Target/Target.h"
#include "llvm/Support/CodeGen.h"

#include <memory>

namespace llvm {
class Module;
class TargetMachine;
} // namespace llvm

namespace mlir::bfp {

llvm::Expected<std::unique_ptr<llvm::TargetMachine>>
createTargetMachine(const Target &target);
void optimize(llvm::Module &module, llvm::TargetMachine &machine);
llvm::Expected<std::string> emitMachineCode(llvm::Module &module,
                                            llvm::TargetMachine &machine,
                                            llvm::CodeGenFileType type);
/// Links an object file with the system's C compiler: $CC, or else `cc`.
llvm::Expected<std::string> linkSharedLibrary(StringRef object);

} // namespace mlir::bfp

#endif // BFP_LIB_PIPELINES_BACKEND_H
