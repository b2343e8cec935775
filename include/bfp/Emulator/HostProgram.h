// LLVM IR compiled for this machine, with one way to call any function in it:
// an array that holds the address of each argument, as GPU drivers take.
//
//   void *arguments[] = {&pointer, &count};
//   program->getEntries().lookup("fill").call(arguments);

#ifndef BFP_EMULATOR_HOSTPROGRAM_H
#define BFP_EMULATOR_HOSTPROGRAM_H

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <vector>

namespace llvm {
class LLVMContext;
class Module;
namespace orc {
class LLJIT;
} // namespace orc
} // namespace llvm

namespace mlir::bfp {

/// A module with the context that owns its types.
struct OwnedModule {
  /// Parses and verifies textual IR.
  static llvm::Expected<OwnedModule> parse(llvm::StringRef text);

  std::unique_ptr<llvm::LLVMContext> context;
  std::unique_ptr<llvm::Module> module;
};

class HostProgram {
public:
  struct Entry {
    void (*call)(void **arguments) = nullptr;
    std::vector<size_t> parameterBytes;
  };

  /// Gives `module` this machine's triple and data layout, as `compile` does.
  static llvm::Error adoptHostLayout(llvm::Module &module);

  /// Compiles `source`, whatever triple it names, and makes an entry of each
  /// function in `entryNames`. Refuses a function whose "target-features" this
  /// CPU lacks.
  static llvm::Expected<std::unique_ptr<HostProgram>>
  compile(OwnedModule source, llvm::ArrayRef<std::string> entryNames);

  ~HostProgram();

  const llvm::StringMap<Entry> &getEntries() const { return entries; }

private:
  HostProgram();

  std::unique_ptr<llvm::orc::LLJIT> jit;
  llvm::StringMap<Entry> entries;
};

} // namespace mlir::bfp

#endif // BFP_EMULATOR_HOSTPROGRAM_H
