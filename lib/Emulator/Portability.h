// What every target's IR must shed before the host can compile it: the names of
// its processor, and empty assembly statements. The scheduling barrier
//   %y = call <16 x float> asm "", "=v,0"(<16 x float> %x)
// names a register class that the host may lack, and means %y = %x.

#ifndef BFP_EMULATOR_PORTABILITY_H
#define BFP_EMULATOR_PORTABILITY_H

#include "llvm/IR/InstrTypes.h"
#include "llvm/Support/Error.h"

namespace mlir::bfp::emulator {

/// Drops the attributes that tie functions and calls to one processor.
void dropProcessorAttributes(llvm::Module &module);

/// Replaces each empty assembly statement by the operands tied to its results.
/// Refuses one with a result that is not tied.
llvm::Error foldEmptyAssembly(llvm::Module &module);

/// Every call of inline assembly.
llvm::SmallVector<llvm::CallBase *> getAssemblyCalls(llvm::Module &module);

/// The statement that `call`, a call of inline assembly, holds.
llvm::StringRef getAssemblyText(const llvm::CallBase &call);

} // namespace mlir::bfp::emulator

#endif // BFP_EMULATOR_PORTABILITY_H
