// A block-scaled tensor as builtin values: its parts, and its logical sizes.

#ifndef BFP_LIB_CONVERSION_SPLITTENSOR_H
#define BFP_LIB_CONVERSION_SPLITTENSOR_H

#include "Codegen/Common/Emitter.h"
#include "bfp/Dialect/Bfp.h"

namespace mlir::bfp {

struct SplitTensor {
  BlockTensorType type;
  SmallVector<Value, 3> parts;
  /// An index for every axis, static ones too.
  Vals sizes;

  /// From the parts followed by the dynamic sizes.
  static SplitTensor get(Emitter &b, BlockTensorType type, ValueRange values);
  SmallVector<Value> getValues() const;

  /// An uninitialized tensor of the shape of one part.
  Value emitEmptyPart(int part) const;
};

/// An index for each axis of `shape`, taking `dynamic` ones in order.
Vals getSizes(Emitter &b, ArrayRef<int64_t> shape, ValueRange dynamic);
/// An index for each axis of a dense or block-scaled tensor.
Vals emitSizes(Emitter &b, Value tensor);
Vals getPartSizes(Emitter &b, const Part &part, ArrayRef<Val> sizes);
/// Those of `sizes` that `shape` leaves dynamic.
SmallVector<Value> getDynamicSizes(ArrayRef<int64_t> shape,
                                   ArrayRef<Val> sizes);
Val multiplySizes(Emitter &b, ArrayRef<Val> sizes);

} // namespace mlir::bfp

#endif // BFP_LIB_CONVERSION_SPLITTENSOR_H
