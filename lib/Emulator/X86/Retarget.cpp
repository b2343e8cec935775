#include "Emulator/Failure.h"
#include "Emulator/Portability.h"
#include "Emulator/X86/StandIns.h"
#include "bfp/Emulator/Emulator.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/IR/Module.h"
#include "llvm/TargetParser/Host.h"

using namespace llvm;
using namespace mlir::bfp::emulator;

static Type *getBitsType(Type *type) {
  return type->getWithNewType(
      Type::getIntNTy(type->getContext(), type->getScalarSizeInBits()));
}

/// Kernels call an intrinsic hundreds of times, so its stand-in is compiled
/// once, out of line.
static Function *emitHelper(Function &intrinsic, const StandIn &standIn) {
  auto *type = FunctionType::get(
      getBitsType(intrinsic.getReturnType()),
      map_to_vector(intrinsic.getFunctionType()->params(), getBitsType),
      /*isVarArg=*/false);
  Function *helper =
      Function::Create(type, GlobalValue::InternalLinkage,
                       "emulated." + standIn.name, intrinsic.getParent());
  helper->addFnAttr(Attribute::NoInline);
  helper->setDoesNotAccessMemory();
  helper->setDoesNotThrow();
  helper->setWillReturn();
  IRBuilder<> b(BasicBlock::Create(helper->getContext(), "", helper));
  SmallVector<Value *> operands(make_pointer_range(helper->args()));
  b.CreateRet(standIn.emit(b, operands));
  return helper;
}

static Error checkRounding(const CallBase &call) {
  constexpr uint64_t kFromMxcsr = 4, kNearestEven = 8;
  uint64_t mode = cast<ConstantInt>(call.getArgOperand(call.arg_size() - 1))
                      ->getZExtValue();
  if (mode == kFromMxcsr || mode == kNearestEven)
    return Error::success();
  return makeError("no model of '{0}' with rounding operand {1}; it must be "
                   "{2} (MXCSR) or {3} (nearest even)",
                   call.getCalledFunction()->getName(), mode, kFromMxcsr,
                   kNearestEven);
}

static Error replaceCalls(Function &intrinsic) {
  const StandIn *standIn = findStandIn(intrinsic.getName());
  if (!standIn)
    return makeError("no model of intrinsic '{0}'", intrinsic.getName());
  Function *helper = emitHelper(intrinsic, *standIn);
  for (User *user : make_early_inc_range(intrinsic.users())) {
    auto *call = cast<CallBase>(user);
    if (standIn->hasRounding)
      if (Error error = checkRounding(*call))
        return error;
    IRBuilder<> b(call);
    SmallVector<Value *> operands;
    for (Value *operand : call->args())
      operands.push_back(
          b.CreateBitCast(operand, getBitsType(operand->getType())));
    Value *bits = b.CreateCall(helper, operands);
    call->replaceAllUsesWith(b.CreateBitCast(bits, call->getType()));
    call->eraseFromParent();
  }
  return Error::success();
}

static bool runsOnHost(StringRef intrinsicName) {
  return is_contained({"llvm.x86.sse.ldmxcsr", "llvm.x86.sse.stmxcsr"},
                      intrinsicName) &&
         Triple(sys::getProcessTriple()).isX86();
}

Error mlir::bfp::retargetX86ToHost(Module &module) {
  if (Error error = foldEmptyAssembly(module))
    return error;
  if (auto calls = getAssemblyCalls(module); !calls.empty())
    return makeError("no model of inline assembly '{0}'",
                     getAssemblyText(*calls.front()));

  for (Function &function : make_early_inc_range(module)) {
    StringRef name = function.getName();
    if (!name.starts_with("llvm.x86.") || runsOnHost(name))
      continue;
    if (!function.use_empty())
      if (Error error = replaceCalls(function))
        return error;
    function.eraseFromParent();
  }
  dropProcessorAttributes(module);
  return Error::success();
}
