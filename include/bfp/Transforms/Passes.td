#ifndef BFP_TRANSFORMS_PASSES_TD
#define BFP_TRANSFORMS_PASSES_TD
include "mlir/Pass/PassBase.td"
#endif
