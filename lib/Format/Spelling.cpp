#include "bfp/Format/Spelling.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

llvm::Error bfp::makeUnknownNameError(StringRef kind, StringRef name,
                                      ArrayRef<StringRef> known) {
  constexpr unsigned kMaxEdits = 2;
  auto distance = [&](StringRef other) {
    return name.edit_distance_insensitive(other, true, kMaxEdits);
  };
  StringRef nearest = *llvm::min_element(known, [&](StringRef a, StringRef b) {
    return distance(a) < distance(b);
  });
  std::string hint = distance(nearest) <= kMaxEdits
                         ? ("did you mean '" + nearest + "'?").str()
                         : "expected one of " + llvm::join(known, ", ");
  return llvm::createStringError("unknown " + kind + " '" + name + "'; " +
                                 hint);
}
