#include "bfp/Emulator/HostProgram.h"

#include "Emulator/Failure.h"
#include "llvm/AsmParser/Parser.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"

using namespace llvm;
using namespace mlir::bfp;
using emulator::makeError;

constexpr StringLiteral kPackedSuffix = ".packed";

/// The calls that a back end makes to round to bf16, which libgcc has only from
/// version 13. A double is first rounded to odd, so that it rounds only once.
constexpr StringLiteral kBf16Runtime = R"(
  define bfloat @__truncsfbf2(float %x) {
    %bits = bitcast float %x to i32
    %high = lshr i32 %bits, 16
    %odd = and i32 %high, 1
    %bias = add i32 %odd, 32767
    %sum = add i32 %bits, %bias
    %rounded = lshr i32 %sum, 16
    %quiet = or i32 %high, 64
    %isNan = fcmp uno float %x, %x
    %code = select i1 %isNan, i32 %quiet, i32 %rounded
    %short = trunc i32 %code to i16
    %result = bitcast i16 %short to bfloat
    ret bfloat %result
  }
  define bfloat @__truncdfbf2(double %x) {
    %near = fptrunc double %x to float
    %back = fpext float %near to double
    %size = call double @llvm.fabs(double %x)
    %backSize = call double @llvm.fabs(double %back)
    %isAbove = fcmp ogt double %backSize, %size
    %isInexact = fcmp one double %back, %x
    %excess = zext i1 %isAbove to i32
    %sticky = zext i1 %isInexact to i32
    %bits = bitcast float %near to i32
    %cut = sub i32 %bits, %excess
    %odd = or i32 %cut, %sticky
    %single = bitcast i32 %odd to float
    %result = call bfloat @__truncsfbf2(float %single)
    ret bfloat %result
  }
)";

static Error verify(const Module &module) {
  std::string problems;
  raw_string_ostream stream(problems);
  if (verifyModule(module, &stream))
    return makeError("invalid LLVM IR: {0}", StringRef(problems).trim());
  return Error::success();
}

Expected<OwnedModule> OwnedModule::parse(StringRef text) {
  OwnedModule result{std::make_unique<LLVMContext>()};
  SMDiagnostic diagnostic;
  // The parser reads up to a terminating null, which `text` may lack.
  result.module = parseAssemblyString(text.str(), diagnostic, *result.context);
  if (!result.module)
    return makeError("invalid LLVM IR on line {0}: {1}", diagnostic.getLineNo(),
                     diagnostic.getMessage());
  if (Error error = verify(*result.module))
    return error;
  return result;
}

static Error checkFeatures(const Module &module) {
  StringMap<bool> hostFeatures = sys::getHostCPUFeatures();
  for (const Function &function : module) {
    Attribute features = function.getFnAttribute("target-features");
    for (StringRef feature : split(features.getValueAsString(), ','))
      if (feature.consume_front("+") && !hostFeatures.lookup(feature))
        return makeError("'{0}' needs feature '{1}', which this CPU lacks",
                         function.getName(), feature);
  }
  return Error::success();
}

/// Defines a function that unpacks an array of addresses and calls `function`.
/// Returns the size of each argument.
static std::vector<size_t> emitPackedEntry(Function &function) {
  IRBuilder<> b(function.getContext());
  Function *packed = Function::Create(
      FunctionType::get(b.getVoidTy(), {b.getPtrTy()}, /*isVarArg=*/false),
      GlobalValue::ExternalLinkage, function.getName() + kPackedSuffix,
      function.getParent());
  b.SetInsertPoint(BasicBlock::Create(b.getContext(), "", packed));

  std::vector<size_t> parameterBytes;
  SmallVector<Value *> arguments;
  for (Argument &parameter : function.args()) {
    Value *slot = b.CreateConstGEP1_32(b.getPtrTy(), packed->getArg(0),
                                       parameter.getArgNo());
    Value *address = b.CreateLoad(b.getPtrTy(), slot);
    Type *type = parameter.getType();
    arguments.push_back(b.CreateAlignedLoad(type, address, Align(1)));
    parameterBytes.push_back(function.getDataLayout().getTypeStoreSize(type));
  }
  b.CreateCall(&function, arguments)->setAttributes(function.getAttributes());
  b.CreateRetVoid();
  return parameterBytes;
}

static Expected<orc::JITTargetMachineBuilder> describeHost() {
  [[maybe_unused]] static const bool isInitialized =
      !InitializeNativeTarget() && !InitializeNativeTargetAsmPrinter() &&
      !InitializeNativeTargetAsmParser();
  auto machine = orc::JITTargetMachineBuilder::detectHost();
  if (!machine)
    return machine;
  // Emulated code spends its time in models, so quick compiles matter more.
  machine->setCodeGenOptLevel(CodeGenOptLevel::None);
  // With these, LLVM would narrow to bf16 by an instruction that flushes.
  if (machine->getTargetTriple().isX86())
    machine->addFeatures({"-avx512bf16", "-avxneconvert"});
  return machine;
}

static Expected<std::unique_ptr<orc::LLJIT>> createJit() {
  auto machine = describeHost();
  if (!machine)
    return machine.takeError();
  auto jit = orc::LLJITBuilder().setJITTargetMachineBuilder(*machine).create();
  if (!jit)
    return jit;
  OwnedModule runtime = cantFail(OwnedModule::parse(kBf16Runtime));
  if (Error error = (*jit)->addIRModule(
          {std::move(runtime.module), std::move(runtime.context)}))
    return error;
  return jit;
}

Error HostProgram::adoptHostLayout(Module &module) {
  auto machine = describeHost();
  if (!machine)
    return machine.takeError();
  auto layout = machine->getDefaultDataLayoutForTarget();
  if (!layout)
    return layout.takeError();
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(*layout);
  return Error::success();
}

HostProgram::HostProgram() = default;
HostProgram::~HostProgram() = default;

Expected<std::unique_ptr<HostProgram>>
HostProgram::compile(OwnedModule source, ArrayRef<std::string> entryNames) {
  Module &module = *source.module;
  if (Error error = checkFeatures(module))
    return error;
  std::unique_ptr<HostProgram> program(new HostProgram);
  if (Error error = createJit().moveInto(program->jit))
    return error;
  orc::LLJIT &jit = *program->jit;
  if (Error error = adoptHostLayout(module))
    return error;

  for (const std::string &name : entryNames) {
    Function *function = module.getFunction(name);
    if (!function || function->isDeclaration())
      return makeError("the module defines no function named '{0}'", name);
    program->entries[name].parameterBytes = emitPackedEntry(*function);
  }
  if (Error error = verify(module))
    return error;
  if (Error error = jit.addIRModule(
          {std::move(source.module), std::move(source.context)}))
    return error;
  for (auto &[name, entry] : program->entries) {
    auto address = jit.lookup((name + kPackedSuffix).str());
    if (!address)
      return address.takeError();
    entry.call = address->toPtr<void(void **)>();
  }
  return program;
}
