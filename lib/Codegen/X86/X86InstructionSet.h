#ifndef BFP_LIB_CODEGEN_X86_X86INSTRUCTIONSET_H
#define BFP_LIB_CODEGEN_X86_X86INSTRUCTIONSET_H

#include "Codegen/CPU/InstructionSet.h"

namespace mlir::bfp {

/// The instructions of x86-64, from its baseline to AVX10.2.
std::unique_ptr<InstructionSet> createX86InstructionSet(Emitter &b,
                                                        const Target &target);

} // namespace mlir::bfp

#endif // BFP_LIB_CODEGEN_X86_X86INSTRUCTIONSET_H
