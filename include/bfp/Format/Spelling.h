// Errors about names that the user typed.

#ifndef BFP_FORMAT_SPELLING_H
#define BFP_FORMAT_SPELLING_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

namespace mlir::bfp {

/// "unknown format 'mxfp5'; did you mean 'mxfp4'?", or a list of the known
/// names if none is near.
llvm::Error makeUnknownNameError(StringRef kind, StringRef name,
                                 ArrayRef<StringRef> known);

} // namespace mlir::bfp

#endif // BFP_FORMAT_SPELLING_H
