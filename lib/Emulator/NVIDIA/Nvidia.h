// The parts of the NVIDIA architecture. Models are bound to NVVM intrinsics,
// and inline PTX is rewritten into those, so both spellings of an instruction
// share one model. Section numbers refer to the PTX ISA, version 9.1.

#ifndef BFP_EMULATOR_NVIDIA_NVIDIA_H
#define BFP_EMULATOR_NVIDIA_NVIDIA_H

#include "Emulator/GPU/Architecture.h"

namespace mlir::bfp::emulator::nvidia {

constexpr unsigned kWarpSize = 32;

ModelTable getConversionModels();
ModelTable getCopyModels();
ModelTable getMmaModels();
ModelTable getWarpModels();

/// Rewrites each inline PTX statement into intrinsics and plain IR.
llvm::Error lowerInlinePtx(llvm::Function &kernel);

} // namespace mlir::bfp::emulator::nvidia

#endif // BFP_EMULATOR_NVIDIA_NVIDIA_H
