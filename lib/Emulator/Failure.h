// Formatted errors: makeError("lane {0} has exited", 3).

#ifndef BFP_EMULATOR_FAILURE_H
#define BFP_EMULATOR_FAILURE_H

#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::bfp::emulator {

template <typename... Values>
llvm::Error makeError(const char *format, Values &&...values) {
  return llvm::createStringError(
      llvm::formatv(format, std::forward<Values>(values)...).str());
}

} // namespace mlir::bfp::emulator

#endif // BFP_EMULATOR_FAILURE_H
