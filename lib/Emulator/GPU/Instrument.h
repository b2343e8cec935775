// Binds a kernel's instructions to their models, by turning each into a site
// (see Kernel.h). Plain arithmetic and control flow stay, and run natively.

#ifndef BFP_EMULATOR_GPU_INSTRUMENT_H
#define BFP_EMULATOR_GPU_INSTRUMENT_H

#include "Emulator/GPU/Kernel.h"
#include "Emulator/GPU/SourceMap.h"

namespace mlir::bfp::emulator {

/// Fills in the sites and stack size of `kernel`. `function` must be normalized
/// and have the host's data layout. Refuses an instruction with no model.
llvm::Error instrument(llvm::Function &function, const SourceMap &sources,
                       Kernel &kernel);

} // namespace mlir::bfp::emulator

#endif // BFP_EMULATOR_GPU_INSTRUMENT_H
