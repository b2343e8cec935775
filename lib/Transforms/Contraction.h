// Reads linalg's named matmuls, whatever their indexing maps, as bfp.matmul.

#ifndef BFP_LIB_TRANSFORMS_CONTRACTION_H
#define BFP_LIB_TRANSFORMS_CONTRACTION_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::bfp {

/// With `onlyFusable`, only a contraction that has a dequantized operand is
/// rewritten.
void populateContractionPatterns(RewritePatternSet &patterns, bool onlyFusable);

} // namespace mlir::bfp

#endif // BFP_LIB_TRANSFORMS_CONTRACTION_H
