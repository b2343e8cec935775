// A stand-in is portable vector IR that computes what one x86 instruction does.
// The stand-in of vpmaddwd, for instance, widens both operands to i32,
// multiplies them, and adds the even products to the odd ones.

#ifndef BFP_EMULATOR_X86_STANDINS_H
#define BFP_EMULATOR_X86_STANDINS_H

#include "llvm/IR/IRBuilder.h"

namespace mlir::bfp::emulator {

struct StandIn {
  /// The intrinsic's name after "llvm.x86.".
  llvm::StringLiteral name;
  /// Operands and result are integers or vectors of them: floats travel as
  /// their bits, since a back end may quieten a 16-bit NaN that it passes.
  llvm::Value *(*emit)(llvm::IRBuilder<> &b,
                       llvm::ArrayRef<llvm::Value *> operands);
  /// Whether the last operand is a rounding mode, which `emit` ignores.
  bool hasRounding = false;
};

/// Returns null if the intrinsic has no model.
const StandIn *findStandIn(llvm::StringRef intrinsicName);

} // namespace mlir::bfp::emulator

#endif // BFP_EMULATOR_X86_STANDINS_H
