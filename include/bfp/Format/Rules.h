// The enums of Rules.td.

#ifndef BFP_FORMAT_RULES_H
#define BFP_FORMAT_RULES_H

#include "llvm/ADT/DenseMapInfo.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/raw_ostream.h"

#include "mlir/Support/LLVM.h"

#include <optional>
#include <string>

#include "bfp/Format/Rules.h.inc"

#endif // BFP_FORMAT_RULES_H
