#include "Emulator/GPU/SourceMap.h"

#include "llvm/IR/DIBuilder.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/ModuleSlotTracker.h"

using namespace llvm;

namespace mlir::bfp::emulator {

SourceMap::SourceMap(Module &module) : texts{"an unknown instruction"} {
  StripDebugInfo(module);
  ModuleSlotTracker slots(&module);
  DIBuilder builder(module);
  DIFile *file = builder.createFile("device", "");
  builder.createCompileUnit(dwarf::DW_LANG_C, file, "", false, "", 0);
  for (Function &function : module) {
    if (function.isDeclaration())
      continue;
    DISubprogram *scope = builder.createFunction(
        file, function.getName(), "", file, 0, nullptr, 0, DINode::FlagZero,
        DISubprogram::SPFlagDefinition);
    function.setSubprogram(scope);
    for (Instruction &instruction : instructions(function)) {
      // Printing is slow, and nothing else can fault.
      if (!isa<CallBase, UnreachableInst>(instruction) &&
          !instruction.mayReadOrWriteMemory() && !instruction.isIntDivRem())
        continue;
      std::string text;
      raw_string_ostream stream(text);
      instruction.print(stream, slots);
      instruction.setDebugLoc(
          DILocation::get(module.getContext(), texts.size(), 0, scope));
      texts.push_back(StringRef(text).trim().str());
    }
  }
  builder.finalize();
}

StringRef SourceMap::lookup(const Instruction &instruction) const {
  const DebugLoc &location = instruction.getDebugLoc();
  return texts[location ? location.getLine() : 0];
}

} // namespace mlir::bfp::emulator
