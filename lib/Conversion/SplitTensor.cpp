#include "Conversion/SplitTensor.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::bfp;

SplitTensor SplitTensor::get(Emitter &b, BlockTensorType type,
                             ValueRange values) {
  size_t dynamic = type.getNumDynamicDims();
  return {type, values.drop_back(dynamic),
          getSizes(b, type.getShape(), values.take_back(dynamic))};
}

SmallVector<Value> SplitTensor::getValues() const {
  SmallVector<Value> values(parts.begin(), parts.end());
  values.append(getDynamicSizes(type.getShape(), sizes));
  return values;
}

Value SplitTensor::emitEmptyPart(int part) const {
  Emitter &b = sizes.front().getEmitter();
  RankedTensorType partType = type.getPartTypes()[part];
  Vals partSizes = getPartSizes(b, type.getStorage().getParts()[part], sizes);
  return tensor::EmptyOp::create(
      b, partType, getDynamicSizes(partType.getShape(), partSizes));
}

Vals bfp::getSizes(Emitter &b, ArrayRef<int64_t> shape, ValueRange dynamic) {
  auto next = dynamic.begin();
  Vals sizes;
  for (int64_t size : shape)
    sizes.push_back(ShapedType::isDynamic(size) ? b.wrap(*next++)
                                                : b.constant(b.index, size));
  return sizes;
}

Vals bfp::emitSizes(Emitter &b, Value tensor) {
  Vals sizes;
  for (size_t axis = 0; axis < getLogicalShape(tensor.getType()).size(); ++axis)
    sizes.push_back(b.wrap(emitLogicalSize(b, b.getLoc(), tensor, axis)));
  return sizes;
}

Vals bfp::getPartSizes(Emitter &b, const Part &part, ArrayRef<Val> sizes) {
  return llvm::map_to_vector<8>(part.extents, [&](const Extent &extent) {
    if (!extent.axis)
      return b.constant(b.index, extent.times);
    return ceilDiv(sizes[*extent.axis] * extent.multiplier, extent.divisor) *
           extent.times;
  });
}

SmallVector<Value> bfp::getDynamicSizes(ArrayRef<int64_t> shape,
                                        ArrayRef<Val> sizes) {
  SmallVector<Value> dynamic;
  for (auto [known, size] : llvm::zip_equal(shape, sizes))
    if (ShapedType::isDynamic(known))
      dynamic.push_back(size);
  return dynamic;
}

Val bfp::multiplySizes(Emitter &b, ArrayRef<Val> sizes) {
  Val product = b.constant(b.index, 1);
  for (Val size : sizes)
    product = product * size;
  return product;
}
