#include "Emulator/Portability.h"

#include "Emulator/Failure.h"
#include "llvm/IR/AttributeMask.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"

using namespace llvm;

namespace mlir::bfp::emulator {

static Error foldTiedOperands(CallBase &call) {
  auto *assembly = cast<InlineAsm>(call.getCalledOperand());
  InlineAsm::ConstraintInfoVector constraints = assembly->ParseConstraints();
  SmallVector<Value *> operands; // One per constraint; null if it has none.
  unsigned nextOperand = 0;
  for (const InlineAsm::ConstraintInfo &constraint : constraints)
    operands.push_back(constraint.hasArg() ? call.getArgOperand(nextOperand++)
                                           : nullptr);

  IRBuilder<> b(&call);
  auto *results = dyn_cast<StructType>(call.getType());
  Value *folded = results ? PoisonValue::get(results) : nullptr;
  unsigned index = 0;
  for (const InlineAsm::ConstraintInfo &constraint : constraints) {
    if (constraint.Type != InlineAsm::isOutput || constraint.isIndirect)
      continue;
    Type *type = results ? results->getElementType(index) : call.getType();
    if (!constraint.hasMatchingInput() ||
        !CastInst::isBitCastable(operands[constraint.MatchingInput]->getType(),
                                 type))
      return makeError("result {0} of empty inline assembly with constraints "
                       "'{1}' must be tied to an operand of its size",
                       index, assembly->getConstraintString());
    Value *tied = b.CreateBitCast(operands[constraint.MatchingInput], type);
    folded = results ? b.CreateInsertValue(folded, tied, index) : tied;
    ++index;
  }
  if (folded)
    call.replaceAllUsesWith(folded);
  call.eraseFromParent();
  return Error::success();
}

void dropProcessorAttributes(Module &module) {
  AttributeMask names;
  for (StringRef name : {"target-cpu", "tune-cpu", "target-features",
                         "min-legal-vector-width", "prefer-vector-width"})
    names.addAttribute(name);
  for (Function &function : module) {
    function.removeFnAttrs(names);
    for (Instruction &instruction : instructions(function))
      if (auto *call = dyn_cast<CallBase>(&instruction))
        call->removeFnAttrs(names);
  }
}

Error foldEmptyAssembly(Module &module) {
  for (CallBase *call : getAssemblyCalls(module))
    if (getAssemblyText(*call).empty())
      if (Error error = foldTiedOperands(*call))
        return error;
  return Error::success();
}

SmallVector<CallBase *> getAssemblyCalls(Module &module) {
  SmallVector<CallBase *> calls;
  for (Function &function : module)
    for (Instruction &instruction : instructions(function))
      if (auto *call = dyn_cast<CallBase>(&instruction))
        if (call->isInlineAsm())
          calls.push_back(call);
  return calls;
}

StringRef getAssemblyText(const CallBase &call) {
  return cast<InlineAsm>(call.getCalledOperand())->getAsmString().trim();
}

} // namespace mlir::bfp::emulator
