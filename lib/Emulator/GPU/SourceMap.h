// Remembers each instruction as it was written, so that a fault can quote it
// after the IR has been rewritten. Instruction n gets debug line n, which
// LLVM's utilities pass on to whatever they replace it by.

#ifndef BFP_EMULATOR_GPU_SOURCEMAP_H
#define BFP_EMULATOR_GPU_SOURCEMAP_H

#include "llvm/IR/Instruction.h"

#include <string>
#include <vector>

namespace mlir::bfp::emulator {

class SourceMap {
public:
  /// Replaces the module's debug information.
  explicit SourceMap(llvm::Module &module);

  llvm::StringRef lookup(const llvm::Instruction &instruction) const;

private:
  /// By line; line 0 is for instructions of unknown origin.
  std::vector<std::string> texts;
};

} // namespace mlir::bfp::emulator

#endif // BFP_EMULATOR_GPU_SOURCEMAP_H
