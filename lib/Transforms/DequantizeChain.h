// A dense value that is a dequantized tensor, rearranged in ways that keep its
// blocks whole. The same rearrangements can be made before dequantizing:
//
//   collapse_shape(dequantize(w : 8x4x32)) = dequantize(bfp.reshape(w) : 8x128)

#ifndef BFP_LIB_TRANSFORMS_DEQUANTIZECHAIN_H
#define BFP_LIB_TRANSFORMS_DEQUANTIZECHAIN_H

#include "bfp/Dialect/Bfp.h"

namespace mlir::bfp {

class DequantizeChain {
public:
  static std::optional<DequantizeChain> trace(Value dense);
  /// The block-scaled tensor whose dequantization is the traced value.
  Value emit(OpBuilder &builder) const;

private:
  struct Step {
    Operation *op;
    BlockTensorType type;
  };

  Value source;
  SmallVector<Step> steps;
};

} // namespace mlir::bfp

#endif // BFP_LIB_TRANSFORMS_DEQUANTIZECHAIN_H
