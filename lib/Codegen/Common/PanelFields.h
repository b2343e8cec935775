// `getPanelFields` for a depth that is known only at run time.

#ifndef BFP_LIB_CODEGEN_COMMON_PANELFIELDS_H
#define BFP_LIB_CODEGEN_COMMON_PANELFIELDS_H

#include "Codegen/Common/Emitter.h"
#include "bfp/Layout/Storage.h"

namespace mlir::bfp {

/// All i32. A field that a code does not have gets an empty mask.
struct RuntimeBitField {
  Val word, wordShift, codeShift, mask;
};

inline SmallVector<RuntimeBitField, 3> emitPanelFields(Emitter &b, int bits,
                                                       Val depth) {
  constexpr int64_t kDepth = Layout::kGroupDepth;
  depth = depth % kDepth;
  size_t count = getPanelFields(bits, kDepth - 1).size();
  if (count == 1) {
    Val bit = depth.to(b.i32) * bits;
    return {{bit / 32, bit % 32, b.constant(b.i32, 0),
             b.constant(b.i32, (1LL << bits) - 1)}};
  }
  SmallVector<RuntimeBitField, 3> result;
  for (size_t i = 0; i < count; ++i) {
    auto lookUp = [&](int BitField::*property) {
      Val table = b.table(b.i8, kDepth, [&](int64_t k) {
        SmallVector<BitField, 3> fields = getPanelFields(bits, k);
        return i < fields.size() ? fields[i].*property : 0;
      });
      return table[depth].to(b.i32);
    };
    result.push_back({lookUp(&BitField::word), lookUp(&BitField::wordShift),
                      lookUp(&BitField::codeShift),
                      (1 << lookUp(&BitField::width)) - 1});
  }
  return result;
}

} // namespace mlir::bfp

#endif // BFP_LIB_CODEGEN_COMMON_PANELFIELDS_H
