// The emulator runs a target's code on a CPU that lacks its instructions. It
// takes the LLVM IR that goes to the back end, and shares no table with the
// code generator.
//
// A call to llvm.x86.avx10.vdpphps.512 becomes portable IR that computes
// fma(a[2i], b[2i], fma(a[2i+1], b[2i+1], acc[i])) in each lane.

#ifndef BFP_EMULATOR_EMULATOR_H
#define BFP_EMULATOR_EMULATOR_H

#include "llvm/Support/Error.h"

namespace llvm {
class Module;
} // namespace llvm

namespace mlir::bfp {

/// Replaces every x86 intrinsic by a portable stand-in and drops the target's
/// CPU and features from every function, so that any back end can compile
/// `module`. Refuses an intrinsic that it has no model of.
llvm::Error retargetX86ToHost(llvm::Module &module);

} // namespace mlir::bfp

#endif // BFP_EMULATOR_EMULATOR_H
