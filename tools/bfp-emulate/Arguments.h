// A function's arguments, as written on the command line. "64" is an integer of
// the parameter's size. Anything else names a file, which is mapped into memory
// and passed by address, so whatever the function stores there lands in it.

#ifndef BFP_TOOLS_BFP_EMULATE_ARGUMENTS_H
#define BFP_TOOLS_BFP_EMULATE_ARGUMENTS_H

#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

#include <vector>

namespace mlir::bfp {

struct Arguments {
  static llvm::Expected<Arguments> parse(llvm::ArrayRef<std::string> words,
                                         llvm::ArrayRef<size_t> parameterBytes);

  /// The address of each value.
  std::vector<void *> getAddresses();

  std::vector<int64_t> values;
  std::vector<std::unique_ptr<llvm::WriteThroughMemoryBuffer>> files;
};

} // namespace mlir::bfp

#endif // BFP_TOOLS_BFP_EMULATE_ARGUMENTS_H
