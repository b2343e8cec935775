// Runs one function of a target's LLVM IR on this machine:
//
//   bfp-emulate dot.ll --entry=dot x.bin y.bin result.bin 64

#include "Arguments.h"
#include "bfp/Emulator/Emulator.h"
#include "bfp/Emulator/HostProgram.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"

using namespace llvm;
using namespace mlir::bfp;

static cl::OptionCategory category("Emulator options");
static cl::opt<std::string> inputPath(cl::Positional, cl::Required,
                                      cl::desc("<LLVM IR>"), cl::cat(category));
static cl::list<std::string> argumentWords(cl::Positional,
                                           cl::desc("<file or integer>..."),
                                           cl::cat(category));
static cl::opt<std::string> entryName("entry", cl::init("main"),
                                      cl::desc("The function to run"),
                                      cl::cat(category));
static cl::opt<bool>
    printOnly("print", cl::desc("x86: print the portable IR and run nothing"),
              cl::cat(category));
static cl::opt<bool>
    native("native", cl::desc("x86: run the real instructions, for comparison"),
           cl::cat(category));

static ExitOnError exitOnError("error: ");

static void runOnCpu(OwnedModule source) {
  if (!native)
    exitOnError(retargetX86ToHost(*source.module));
  if (printOnly) {
    outs() << *source.module;
    return;
  }
  auto program = exitOnError(
      HostProgram::compile(std::move(source), {entryName.getValue()}));
  const HostProgram::Entry &entry = program->getEntries().at(entryName);
  Arguments arguments =
      exitOnError(Arguments::parse(argumentWords, entry.parameterBytes));
  entry.call(arguments.getAddresses().data());
}

int main(int argc, char **argv) {
  InitLLVM init(argc, argv);
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(argc, argv, "bfp's emulator\n");

  auto input = MemoryBuffer::getFileOrSTDIN(inputPath);
  if (!input)
    exitOnError(createFileError(inputPath, input.getError()));
  runOnCpu(exitOnError(OwnedModule::parse((*input)->getBuffer())));
  return 0;
}
