// The passes that rewrite bfp ops into other bfp ops.

#ifndef BFP_TRANSFORMS_PASSES_H
#define BFP_TRANSFORMS_PASSES_H

#include "bfp/Target/Target.h"
#include "mlir/Pass/Pass.h"

namespace mlir::bfp {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "bfp/Transforms/Passes.h.inc"

/// Parses a pass's `target` option, and reports a bad one at `op`.
inline FailureOr<Target> parseTarget(Operation *op, StringRef spelling) {
  llvm::Expected<Target> target = Target::parse(spelling);
  if (!target)
    return emitError(op->getLoc(), llvm::toString(target.takeError()));
  return std::move(*target);
}

} // namespace mlir::bfp

#endif // BFP_TRANSFORMS_PASSES_H
