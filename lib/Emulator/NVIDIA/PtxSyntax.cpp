#include "Emulator/NVIDIA/PtxSyntax.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace mlir::bfp::emulator::nvidia {

static StringRef takeWord(StringRef &text) {
  auto [word, rest] = getToken(text);
  text = rest.ltrim();
  return word;
}

static PtxOperand takeOperand(StringRef &text) {
  size_t close = 0;
  if (text.starts_with("{") || text.starts_with("["))
    close = text.find_first_of("}]");
  size_t end = text.find(',', close);
  PtxOperand words;
  SplitString(text.substr(0, end), words, "{}[],+ \t\n");
  text = text.substr(end).ltrim(", \t\n");
  return words;
}

std::vector<PtxStatement> parsePtx(StringRef text) {
  std::vector<PtxStatement> statements;
  for (StringRef rest : split(text, ';')) {
    rest = rest.ltrim("{} \t\n").rtrim();
    if (rest.empty() || rest.starts_with(".reg"))
      continue;
    PtxStatement &statement = statements.emplace_back();
    statement.text = rest;
    if (rest.consume_front("@")) {
      statement.isGuardNegated = rest.consume_front("!");
      statement.guard = takeWord(rest);
    }
    statement.opcode = takeWord(rest);
    while (!rest.empty())
      statement.operands.push_back(takeOperand(rest));
  }
  return statements;
}

} // namespace mlir::bfp::emulator::nvidia
