#ifndef BFP_LIB_CODEGEN_NVVM_NVIDIA_H
#define BFP_LIB_CODEGEN_NVVM_NVIDIA_H

#include "Codegen/GPU/Device.h"

namespace mlir::bfp {

std::unique_ptr<Device> createNvidiaDevice(Emitter &b, const GpuFamily &family);
std::unique_ptr<Multiplier> createScaledMma(const MultiplierSetup &setup);

/// NVVM passes several registers as scalars, and returns them as a struct.
Type getFourRegisters(Type element);
Vals getRegisters(Val registers);

} // namespace mlir::bfp

#endif // BFP_LIB_CODEGEN_NVVM_NVIDIA_H
