// The parts of the AMD gfx950 architecture. Apart from matrix instructions, an
// instruction runs on whichever lanes are active, as under the EXEC mask.

#ifndef BFP_EMULATOR_AMD_AMD_H
#define BFP_EMULATOR_AMD_AMD_H

#include "Emulator/GPU/Architecture.h"

namespace mlir::bfp::emulator::amd {

constexpr unsigned kWaveSize = 64;

ModelTable getConversionModels();
ModelTable getCrossLaneModels();
ModelTable getDispatchModels();
ModelTable getMemoryModels();
ModelTable getMfmaModels();

} // namespace mlir::bfp::emulator::amd

#endif // BFP_EMULATOR_AMD_AMD_H
