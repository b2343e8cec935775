// The LLVM side of compilation.

#ifndef BFP_LIB_PIPELINES_BACKEND_H
#define BFP_LIB_PIPELINES_BACKEND_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/CodeGen.h"
#include "llvm/Support/Error.h"

#include <memory>

namespace llvm {
class Module;
class TargetMachine;
} // namespace llvm

namespace mlir::bfp {

llvm::Expected<std::unique_ptr<llvm::TargetMachine>>
createTargetMachine(StringRef triple, StringRef cpu, StringRef features);
/// Also gives the module the machine's triple and data layout.
void optimize(llvm::Module &module, llvm::TargetMachine &machine);
llvm::Expected<std::string> emitMachineCode(llvm::Module &module,
                                            llvm::TargetMachine &machine,
                                            llvm::CodeGenFileType type);
std::string printModule(const llvm::Module &module);

} // namespace mlir::bfp

#endif // BFP_LIB_PIPELINES_BACKEND_H
