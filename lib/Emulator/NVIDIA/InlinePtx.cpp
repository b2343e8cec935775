// Translates inline PTX, statement by statement. A register is whichever LLVM
// value was last assigned to its name, so
//   shr.u32 t, $1, 4; prmt.b32 $0, t, 0, 0x3210;
// becomes an lshr and a call to llvm.nvvm.prmt.

#include "Emulator/Failure.h"
#include "Emulator/NVIDIA/Nvidia.h"
#include "Emulator/NVIDIA/PtxSyntax.h"
#include "Emulator/Portability.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/Module.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

#include <map>

using namespace llvm;

namespace mlir::bfp::emulator::nvidia {
namespace {

/// The state of one block of inline PTX while it is translated. A malformed
/// statement sets `isValid` to false and carries on with poison.
class Translation {
public:
  explicit Translation(CallBase &call) : b(&call), call(call) {}

  Error run();

  /// The words of an operand; at least one.
  ArrayRef<StringRef> getWords(unsigned operand);
  Value *read(StringRef word, Type *type);
  Value *read(unsigned operand, unsigned bits) {
    return read(getWords(operand).front(), b.getIntNTy(bits));
  }
  Value *readAddress(unsigned operand, unsigned addressSpace);
  /// The words of the given operands, in turn.
  SmallVector<Value *> readAll(ArrayRef<unsigned> operands);
  /// Assigns to operand 0, member by member if `value` has several.
  void write(Value *value);
  /// Calls llvm.nvvm.`name`, and writes any result.
  void emitIntrinsic(const Twine &name, ArrayRef<Value *> arguments);

  IRBuilder<> b;
  const PtxStatement *statement = nullptr;
  bool isValid = true;

private:
  Value *coerce(Value *value, Type *type);
  void bindInputs();
  void emitStatement();
  void emitGuardedStatement();

  CallBase &call;
  std::map<std::string, Value *> registers;
};

//===----------------------------------------------------------------------===//
// Instructions
//===----------------------------------------------------------------------===//

/// Either side may be a vector of narrower registers.
void emitMove(Translation &t, Groups groups) {
  unsigned bits = toNumber(groups[1]);
  ArrayRef<StringRef> sources = t.getWords(1);
  unsigned count = t.getWords(0).size(), partBits = bits / sources.size();
  t.isValid &= bits % count == 0 && bits % sources.size() == 0;
  if (!t.isValid)
    return;
  Value *value = t.b.getIntN(bits, 0);
  for (auto [index, word] : enumerate(sources)) {
    Value *part = t.read(word, t.b.getIntNTy(partBits));
    part = t.b.CreateZExt(part, value->getType());
    value = t.b.CreateOr(t.b.CreateShl(part, index * partBits), value);
  }
  t.write(t.b.CreateBitCast(
      value, FixedVectorType::get(t.b.getIntNTy(bits / count), count)));
}

void emitArithmetic(Translation &t, Groups groups) {
  auto opcode = StringSwitch<Instruction::BinaryOps>(groups[1])
                    .Case("and", Instruction::And)
                    .Case("or", Instruction::Or)
                    .Case("xor", Instruction::Xor)
                    .Case("add", Instruction::Add)
                    .Default(Instruction::Sub);
  Value *left = t.read(1, toNumber(groups[2]));
  Value *right = t.read(2, toNumber(groups[2]));
  t.write(t.b.CreateBinOp(opcode, left, right));
}

/// Unlike LLVM's, a PTX shift by the whole width or more gives zero.
void emitShift(Translation &t, Groups groups) {
  Value *value = t.read(1, 32), *amount = t.read(2, 32);
  Value *shifted = t.b.CreateBinOp(
      groups[1] == "l" ? Instruction::Shl : Instruction::LShr, value, amount);
  Value *isInRange = t.b.CreateICmpULT(amount, t.b.getInt32(32));
  t.write(t.b.CreateSelect(isInRange, shifted, t.b.getInt32(0)));
}

/// Bit 4a + 2b + c of the last operand is the result for the bits a, b and c.
void emitLookupLogic(Translation &t, Groups) {
  Value *inputs[] = {t.read(3, 32), t.read(2, 32), t.read(1, 32)};
  auto *table = dyn_cast<ConstantInt>(t.read(4, 8));
  t.isValid &= table != nullptr;
  Value *result = t.b.getInt32(0);
  for (unsigned row = 0; t.isValid && row < 8; ++row) {
    if (!table->getValue()[row])
      continue;
    Value *term = t.b.getInt32(UINT32_MAX);
    for (auto [bit, input] : enumerate(inputs))
      term = t.b.CreateAnd(row >> bit & 1 ? input : t.b.CreateNot(input), term);
    result = t.b.CreateOr(term, result);
  }
  t.write(result);
}

void emitPermute(Translation &t, Groups) {
  t.emitIntrinsic("prmt", t.readAll({1, 2, 3}));
}

void emitWiden(Translation &t, Groups groups) {
  t.emitIntrinsic(groups[1] + ".to.f16x2.rn", t.readAll({1}));
}

void emitNarrow(Translation &t, Groups groups) {
  // LLVM leaves "satfinite" out of the names of the FP8 forms.
  bool isFp8 = groups[1] == "e4m3x2" || groups[1] == "e5m2x2";
  StringRef suffix = isFp8 ? ".rn" : ".rn.satfinite";
  if (groups[2] == "f32")
    t.emitIntrinsic("ff.to." + groups[1] + suffix, t.readAll({1, 2}));
  else
    t.emitIntrinsic("f16x2.to." + groups[1] + suffix, t.readAll({1}));
}

void emitF16ToBf16(Translation &t, Groups) {
  Value *half = t.read(t.getWords(1).front(), t.b.getHalfTy());
  t.emitIntrinsic("f2bf16.rn", t.b.CreateFPExt(half, t.b.getFloatTy()));
}

/// Both directions; the groups are the opcode, the space and the width.
void emitLoadOrStore(Translation &t, Groups groups) {
  constexpr unsigned kGlobal = 1;
  bool isLoad = groups[1] == "ld";
  ArrayRef<StringRef> words = t.getWords(isLoad ? 0 : 1);
  auto *type = FixedVectorType::get(t.b.getIntNTy(toNumber(groups.back())),
                                    words.size());
  Align alignment(bit_ceil(type->getPrimitiveSizeInBits().getFixedValue() / 8));
  Value *address =
      t.readAddress(isLoad ? 1 : 0, groups[2] == "global" ? kGlobal : Shared);
  if (isLoad)
    return t.write(t.b.CreateAlignedLoad(type, address, alignment));
  Value *vector = PoisonValue::get(type);
  for (auto [index, word] : enumerate(words))
    vector = t.b.CreateInsertElement(
        vector, t.read(word, type->getElementType()), index);
  t.b.CreateAlignedStore(vector, address, alignment);
}

void emitAsyncCopy(Translation &t, Groups groups) {
  SmallVector<Value *> arguments = {t.readAddress(0, Shared),
                                    t.readAddress(1, Generic)};
  auto *bytes = dyn_cast<ConstantInt>(t.read(2, 32));
  bool hasSize = t.statement->operands.size() > 3;
  if (hasSize)
    arguments.push_back(t.read(3, 32));
  t.emitIntrinsic("cp.async." + groups[1] + ".shared.global." +
                      Twine(bytes ? bytes->getZExtValue() : 0) +
                      (hasSize ? ".s" : ""),
                  arguments);
}

void emitBarrier(Translation &t, Groups groups) {
  bool hasCount = t.statement->operands.size() > 1;
  t.emitIntrinsic("barrier.cta." + groups[1] + ".aligned" +
                      (hasCount ? ".count" : ".all"),
                  hasCount ? t.readAll({0, 1}) : t.readAll({0}));
}

/// LLVM's name gives only as many of the types as tell the forms apart.
void emitMma(Translation &t, Groups groups) {
  StringRef a = groups[4], b = groups[5];
  std::string types = ("f32." + a + "." + b + ".f32").str();
  if (a == "f16")
    types = "f32.f32";
  else if (!a.starts_with("e"))
    types = a == b ? a.str() : (a + "." + b).str();
  t.emitIntrinsic("mma." + groups[1] + ".row.col" + groups[2] + "." + types,
                  t.readAll({1, 2, 3}));
}

void emitBlockScaledMma(Translation &t, Groups groups) {
  t.emitIntrinsic("mma.block.scale." + groups[1] + ".row.col." + groups[2] +
                      ".scale." + groups[3] + "x." + groups[4],
                  t.readAll({1, 2, 3, 4, 5, 6, 7}));
}

struct InstructionRow {
  StringLiteral pattern;
  void (*emit)(Translation &, Groups);
};

constexpr InstructionRow kInstructions[] = {
    {"mov.[bsuf](16|32|64)", emitMove},
    {"(and|or|xor|add|sub).[bsu](16|32|64)", emitArithmetic},
    {"sh([lr]).[bu]32", emitShift},
    {"lop3.b32", emitLookupLogic},
    {"prmt.b32", emitPermute},
    {"cvt.rn.f16x2.(e.m.x2)", emitWiden},
    {"cvt.rn.satfinite.(e.m.x2).(f32|f16x2)", emitNarrow},
    {"cvt(.rn)?.bf16.f16", emitF16ToBf16},
    {"(ld|st).(global|shared|shared::cta)(.nc|.c[agsv]|.L[12]::[A-Za-z0-9_]+)*"
     "(.v[24])?.[buf](8|16|32|64)",
     emitLoadOrStore},
    {"cp.async.(c[ag]).shared(::cta)?.global(.L2::[0-9]+B)?", emitAsyncCopy},
    {"bar.(sync|arrive)", emitBarrier},
    {"mma.sync.aligned.(m16n8k[0-9]+).row.col(.satfinite)?.([fs]32)"
     "\\.([a-z0-9]+)\\.([a-z0-9]+)\\.[fs]32",
     emitMma},
    {"mma.sync.aligned.(m16n8k[0-9]+).row.col.kind::([a-z0-9]+).block_scale"
     ".scale_vec::([124])X.(.*)",
     emitBlockScaledMma},
};

//===----------------------------------------------------------------------===//
// Translation
//===----------------------------------------------------------------------===//

/// PTX registers are untyped bits.
Value *Translation::coerce(Value *value, Type *type) {
  if (value->getType() == type)
    return value;
  const DataLayout &layout = call.getDataLayout();
  auto getBitsType = [&](Type *of) {
    return b.getIntNTy(layout.getTypeSizeInBits(of));
  };
  value = b.CreateBitOrPointerCast(value, getBitsType(value->getType()));
  value = b.CreateZExtOrTrunc(value, getBitsType(type));
  return b.CreateBitOrPointerCast(value, type);
}

ArrayRef<StringRef> Translation::getWords(unsigned operand) {
  static constexpr StringRef kMissing = "";
  if (operand < statement->operands.size() &&
      !statement->operands[operand].empty())
    return statement->operands[operand];
  isValid = false;
  return kMissing;
}

/// Leaves the value's type alone if `type` is null.
Value *Translation::read(StringRef word, Type *type) {
  Value *value = PoisonValue::get(b.getInt32Ty());
  int64_t number = 0;
  if (auto found = registers.find(word.str()); found != registers.end())
    value = found->second;
  else if (word.consume_front("0f") ? to_integer(word, number, 16)
                                    : to_integer(word, number))
    value = b.getInt64(number);
  else
    isValid = false;
  return type ? coerce(value, type) : value;
}

Value *Translation::readAddress(unsigned operand, unsigned addressSpace) {
  ArrayRef<StringRef> terms = getWords(operand);
  Value *address = read(terms.front(), b.getPtrTy(addressSpace));
  for (StringRef term : terms.drop_front())
    address = b.CreatePtrAdd(address, read(term, b.getInt64Ty()));
  return address;
}

SmallVector<Value *> Translation::readAll(ArrayRef<unsigned> operands) {
  SmallVector<Value *> values;
  for (unsigned operand : operands)
    for (StringRef word : getWords(operand))
      values.push_back(read(word, nullptr));
  return values;
}

void Translation::write(Value *value) {
  ArrayRef<StringRef> words = getWords(0);
  Type *type = value->getType();
  isValid &=
      !type->isStructTy() || type->getStructNumElements() == words.size();
  for (unsigned index = 0; isValid && index < words.size(); ++index) {
    Value *member = value;
    if (type->isStructTy())
      member = b.CreateExtractValue(value, index);
    else if (type->isVectorTy() && words.size() > 1)
      member = b.CreateExtractElement(value, index);
    registers[words[index].str()] = member;
  }
}

void Translation::emitIntrinsic(const Twine &name,
                                ArrayRef<Value *> arguments) {
  Intrinsic::ID id = Intrinsic::lookupIntrinsicID(("llvm.nvvm." + name).str());
  isValid &= id != Intrinsic::not_intrinsic;
  if (!isValid)
    return;
  Function *intrinsic = Intrinsic::getOrInsertDeclaration(call.getModule(), id);
  isValid &= intrinsic->arg_size() == arguments.size();
  if (!isValid)
    return;
  SmallVector<Value *> typed;
  for (auto [argument, parameter] : zip_equal(arguments, intrinsic->args()))
    typed.push_back(coerce(argument, parameter.getType()));
  Value *result = b.CreateCall(intrinsic, typed);
  if (!result->getType()->isVoidTy())
    write(result);
}

/// $0 and on name the results, and then the operands. A tied operand is the
/// initial value of its result.
void Translation::bindInputs() {
  auto *assembly = cast<InlineAsm>(call.getCalledOperand());
  unsigned nextOperand = 0;
  for (auto [index, constraint] : enumerate(assembly->ParseConstraints())) {
    if (!constraint.hasArg())
      continue;
    Value *operand = call.getArgOperand(nextOperand++);
    registers["$" + utostr(index)] = operand;
    if (isDigit(constraint.Codes.front().front()))
      registers["$" + constraint.Codes.front()] = operand;
  }
}

void Translation::emitStatement() {
  SmallVector<StringRef> groups;
  if (const InstructionRow *row =
          findRow(ArrayRef(kInstructions), statement->opcode, groups))
    row->emit(*this, groups);
  else
    isValid = false;
}

void Translation::emitGuardedStatement() {
  Value *guard = read(statement->guard, b.getInt1Ty());
  if (statement->isGuardNegated)
    guard = b.CreateNot(guard);
  BasicBlock *skipped = call.getParent();
  Instruction *taken =
      SplitBlockAndInsertIfThen(guard, call.getIterator(), false);
  std::map<std::string, Value *> before = registers;
  b.SetInsertPoint(taken);
  emitStatement();
  for (auto &[name, value] : registers) {
    Value *old = before[name];
    if (old == value)
      continue;
    if (!old)
      old = PoisonValue::get(value->getType());
    PHINode *merged =
        PHINode::Create(old->getType(), 2, "", call.getParent()->begin());
    merged->addIncoming(old, skipped);
    merged->addIncoming(coerce(value, old->getType()), taken->getParent());
    value = merged;
  }
  b.SetInsertPoint(&call);
}

Error Translation::run() {
  bindInputs();
  for (const PtxStatement &next : parsePtx(getAssemblyText(call))) {
    statement = &next;
    if (next.guard.empty())
      emitStatement();
    else
      emitGuardedStatement();
    if (!isValid)
      return makeError("no model of the PTX statement '{0}'", next.text);
  }

  if (auto *type = dyn_cast<StructType>(call.getType())) {
    Value *results = PoisonValue::get(type);
    for (auto [index, member] : enumerate(type->elements()))
      results = b.CreateInsertValue(results, read("$" + utostr(index), member),
                                    index);
    call.replaceAllUsesWith(results);
  } else if (!call.getType()->isVoidTy()) {
    call.replaceAllUsesWith(read("$0", call.getType()));
  }
  if (!isValid)
    return makeError("the inline PTX '{0}' must set each of its results",
                     getAssemblyText(call));
  call.eraseFromParent();
  return Error::success();
}

} // namespace

Error lowerInlinePtx(Function &kernel) {
  for (CallBase *call : getAssemblyCalls(*kernel.getParent()))
    if (call->getFunction() == &kernel)
      if (Error error = Translation(*call).run())
        return error;
  return Error::success();
}

} // namespace mlir::bfp::emulator::nvidia
