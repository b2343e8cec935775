// The repair for results that came out infinite or NaN: one row times one
// panel, in f64, from the exact value of every operand. It is small rather than
// fast.

#ifndef BFP_LIB_CODEGEN_CPU_EXACTPRODUCT_H
#define BFP_LIB_CODEGEN_CPU_EXACTPRODUCT_H

#include "Codegen/CPU/Scheme.h"

namespace mlir::bfp {

/// The bytes of scratch that `emitExactProduct` needs.
Val getExactScratchBytes(Val depth);

/// Writes one f64 sum for each column of `panel` to the start of `scratch`.
/// Tensor scales are not applied.
void emitExactProduct(const Scheme &scheme, const TensorView &lhs, Row row,
                      Panel panel, Val scratch);

} // namespace mlir::bfp

#endif // BFP_LIB_CODEGEN_CPU_EXACTPRODUCT_H
