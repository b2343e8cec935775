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

static Expected<std::unique_ptr<orc::LLJIT>> createJit() {
  InitializeNativeTarget();
  InitializeNativeTargetAsmPrinter();
  InitializeNativeTargetAsmParser();
  auto machine = orc::JITTargetMachineBuilder::detectHost();
  if (!machine)
    return machine.takeError();
  machine->setCodeGenOptLevel(CodeGenOptLevel::None);
  return orc::LLJITBuilder().setJITTargetMachineBuilder(*machine).create();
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
  module.setTargetTriple(jit.getTargetTriple());
  module.setDataLayout(jit.getDataLayout());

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
