// bfp-c/GpuRuntime.h on the emulator. Device memory is host memory, and a
// launch may touch only the call's own buffers, temporaries and constants.

#ifndef BFP_LIB_PIPELINES_EMULATEDRUNTIME_H
#define BFP_LIB_PIPELINES_EMULATEDRUNTIME_H

#include "bfp/Emulator/GpuEmulator.h"
#include "mlir/Support/LLVM.h"

namespace mlir::bfp {

/// The name and address of each of the runtime's functions.
SmallVector<std::pair<StringRef, void *>> getEmulatedRuntime();

/// Says what this thread's next call runs on. $BFP_EMULATOR_SEED orders its
/// fibers.
void prepareEmulatedCall(const GpuEmulator &emulator,
                         ArrayRef<GpuEmulator::Buffer> buffers);

} // namespace mlir::bfp

#endif // BFP_LIB_PIPELINES_EMULATEDRUNTIME_H
