// Checks that several ops share. Each reports on `op`.

#ifndef BFP_LIB_DIALECT_VERIFICATION_H
#define BFP_LIB_DIALECT_VERIFICATION_H

#include "bfp/Dialect/Bfp.h"

namespace mlir::bfp {

inline LogicalResult verifyCanonical(Operation *op, Type type, StringRef name) {
  auto blocked = dyn_cast<BlockTensorType>(type);
  if (!blocked || blocked.getLayout().isCanonical())
    return success();
  return op->emitOpError()
         << name << " is " << type
         << ", but must be canonical; use bfp.pack to change layout";
}

inline LogicalResult verifyRule(Operation *op, const Format &format,
                                std::optional<ScaleRule> rule) {
  if (rule)
    if (llvm::Error error = format.verifyRule(*rule))
      return op->emitOpError(llvm::toString(std::move(error)));
  return success();
}

inline LogicalResult verifyHasTensorScale(Operation *op, const Format &format) {
  if (format.hasTensorScale)
    return success();
  return op->emitOpError() << "format "
                           << FormatAttr::get(op->getContext(), format)
                           << " has no tensor scale";
}

} // namespace mlir::bfp

#endif // BFP_LIB_DIALECT_VERIFICATION_H
