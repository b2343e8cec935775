#include "Conversion/Rearrange.h"

#include "Codegen/Common/PanelFields.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::bfp;

namespace {

/// From the index of a result's element to that of the source's.
using IndexMap = function_ref<Vals(Vals)>;

Val extract(Emitter &b, Value tensor, ArrayRef<Val> index) {
  return {b, tensor::ExtractOp::create(b, tensor, unwrap(index))};
}

/// Fills `empty` with `getItem` of each index.
Value emitGenerate(Emitter &b, Value empty, function_ref<Val(Vals)> getItem) {
  auto type = cast<RankedTensorType>(empty.getType());
  SmallVector<utils::IteratorType> iterators(type.getRank(),
                                             utils::IteratorType::parallel);
  auto generic = linalg::GenericOp::create(
      b, type, ValueRange(), empty, b.getMultiDimIdentityMap(type.getRank()),
      iterators);
  OpBuilder::InsertionGuard guard(b);
  b.createBlock(&generic.getRegion(), {}, type.getElementType(), b.getLoc());
  Vals index;
  for (int64_t axis = 0; axis < type.getRank(); ++axis)
    index.emplace_back(b, linalg::IndexOp::create(b, axis));
  linalg::YieldOp::create(b, Value(getItem(index)));
  return generic.getResult(0);
}

/// The index in a part of panels that ends in `row` and `item`.
Vals getPanelIndex(const SplitTensor &source, ArrayRef<Val> index, Val row,
                   Val item) {
  Storage storage = source.type.getStorage();
  Vals partIndex(index.drop_back(2));
  partIndex.append(
      {index[storage.getColumnAxis()] / storage.layout.panelWidth, row, item});
  return partIndex;
}

Val readPanelCode(Emitter &b, const SplitTensor &source, ArrayRef<Val> index) {
  Storage storage = source.type.getStorage();
  int bits = storage.format.element->bits;
  int64_t width = storage.layout.panelWidth;
  Val depth = index[storage.axis],
      column = index[storage.getColumnAxis()] % width;
  Val code = b.constant(b.i32, 0);
  for (const RuntimeBitField &field :
       emitPanelFields(b, bits, depth.to(b.i64))) {
    Val word = field.word.to(b.index) * width + column;
    Val item = word * 4 + (field.wordShift / 8).to(b.index);
    Vals partIndex =
        getPanelIndex(source, index, depth / Layout::kGroupDepth, item);
    Val byte = extract(b, source.parts[0], partIndex).to(b.i32);
    code = code |
           (((byte >> (field.wordShift % 8)) & field.mask) << field.codeShift);
  }
  return code;
}

Val readCode(Emitter &b, const SplitTensor &source, Vals index) {
  if (!source.type.getLayout().isCanonical())
    return readPanelCode(b, source, index);
  int bits = source.type.getFormat().element->bits;
  Val bit = index.back() * bits;
  index.back() = bit / 8;
  Val window = extract(b, source.parts[0], index).to(b.i32);
  if (8 % bits != 0) {
    index.back() = (bit + (bits - 1)) / 8;
    window = window | (extract(b, source.parts[0], index).to(b.i32) << 8);
  }
  return (window >> (bit % 8).to(b.i32)) & ((1 << bits) - 1);
}

Value gatherCodes(Emitter &b, const SplitTensor &source,
                  const SplitTensor &result, IndexMap map) {
  int bits = source.type.getFormat().element->bits;
  return emitGenerate(b, result.emitEmptyPart(0), [&](Vals index) {
    Val bit = index.back() * 8, length = result.sizes.back();
    Val first = bit / bits, window = b.constant(b.i32, 0);
    for (int i = 0; i < (bits == 8 ? 1 : 2); ++i) {
      index.back() = min(first + i, length - 1);
      Val code = readCode(b, source, map(index));
      window = window | (select(first + i < length, code, 0) << (i * bits));
    }
    return (window >> (bit % bits).to(b.i32)).to(b.i8);
  });
}

SmallVector<OpFoldResult>
getMixedPartSizes(Emitter &b, const SplitTensor &tensor, int part) {
  ArrayRef<int64_t> shape = tensor.type.getPartTypes()[part].getShape();
  Vals sizes =
      getPartSizes(b, tensor.type.getStorage().getParts()[part], tensor.sizes);
  return getMixedValues(shape, getDynamicSizes(shape, sizes), b);
}

/// Reshapes one part through a vector.
Value reshapePart(Emitter &b, const SplitTensor &source,
                  const SplitTensor &result, int part) {
  auto allAxes = [](int64_t rank) {
    return SmallVector<ReassociationIndices>(
        1, llvm::to_vector<2>(llvm::seq(rank)));
  };
  Value flat = source.parts[part];
  if (source.type.getRank() > 1)
    flat = tensor::CollapseShapeOp::create(b, flat,
                                           allAxes(source.type.getRank()));
  RankedTensorType type = result.type.getPartTypes()[part];
  int64_t count =
      type.hasStaticShape() ? type.getNumElements() : ShapedType::kDynamic;
  flat = b.createOrFold<tensor::CastOp>(type.clone(count), flat);
  if (type.getRank() == 1)
    return flat;
  return tensor::ExpandShapeOp::create(b, type, flat, allAxes(type.getRank()),
                                       getMixedPartSizes(b, result, part));
}

/// Whether each row is known to end on a byte.
bool hasWholeByteRows(BlockTensorType type) {
  int bits = type.getFormat().element->bits;
  int64_t length = type.getShape().back();
  return bits == 8 || (ShapedType::isStatic(length) && length * bits % 8 == 0);
}

bool isBlockedAlongRows(BlockTensorType type) {
  return type.getAxis() == type.getRank() - 1;
}

} // namespace

void bfp::emitSlice(Emitter &b, const SplitTensor &source, int64_t axis,
                    Val offset, SplitTensor &result) {
  Storage storage = source.type.getStorage();
  auto slicePart = [&](int part) -> Value {
    Extent extent = storage.getParts()[part].extents[axis];
    SmallVector<OpFoldResult> offsets(storage.rank, b.getIndexAttr(0));
    SmallVector<OpFoldResult> strides(storage.rank, b.getIndexAttr(1));
    offsets[axis] =
        getAsOpFoldResult(Value(offset * extent.multiplier / extent.divisor));
    return tensor::ExtractSliceOp::create(b, source.parts[part], offsets,
                                          getMixedPartSizes(b, result, part),
                                          strides);
  };
  int bits = storage.format.element->bits;
  bool cutsBytes = axis == storage.rank - 1 &&
                   !isBlockedAlongRows(source.type) &&
                   (!hasWholeByteRows(result.type) ||
                    offset.getConstant().value_or(1) * bits % 8 != 0);
  result.parts[0] = !cutsBytes
                        ? slicePart(0)
                        : gatherCodes(b, source, result, [&](Vals index) {
                            index[axis] = index[axis] + offset;
                            return index;
                          });
  result.parts[1] = slicePart(1);
}

void bfp::emitReshape(Emitter &b, const SplitTensor &source,
                      SplitTensor &result) {
  // Rows along the block axis either keep their length or are whole blocks.
  bool keepsBytes =
      (isBlockedAlongRows(source.type) && isBlockedAlongRows(result.type)) ||
      (hasWholeByteRows(source.type) && hasWholeByteRows(result.type));
  result.parts[0] =
      keepsBytes ? reshapePart(b, source, result, 0)
                 : gatherCodes(b, source, result, [&](Vals index) {
                     Val position = b.constant(b.index, 0);
                     for (auto [i, size] : llvm::zip(index, result.sizes))
                       position = position * size + i;
                     Vals from(source.sizes.size());
                     for (int64_t axis = from.size() - 1; axis >= 0; --axis) {
                       from[axis] = position % source.sizes[axis];
                       position = position / source.sizes[axis];
                     }
                     return from;
                   });
  result.parts[1] = reshapePart(b, source, result, 1);
}

void bfp::emitTranspose(Emitter &b, const SplitTensor &source,
                        ArrayRef<int64_t> permutation, SplitTensor &result) {
  auto transposePart = [&](int part) -> Value {
    Value empty = result.emitEmptyPart(part);
    return linalg::TransposeOp::create(b, source.parts[part], empty,
                                       permutation)
        ->getResult(0);
  };
  bool keepsRows = permutation.back() == source.type.getRank() - 1;
  result.parts[0] =
      keepsRows ? transposePart(0)
                : gatherCodes(b, source, result, [&](const Vals &index) {
                    return Vals(applyPermutation(
                        ArrayRef(index), invertPermutationVector(permutation)));
                  });
  result.parts[1] = transposePart(1);
}

void bfp::emitUnpack(Emitter &b, const SplitTensor &source,
                     SplitTensor &result) {
  Storage storage = source.type.getStorage();
  result.parts[0] =
      gatherCodes(b, source, result, [](Vals index) { return index; });
  result.parts[1] = emitGenerate(b, result.emitEmptyPart(1), [&](Vals index) {
    Val column = index[storage.getColumnAxis()] % storage.layout.panelWidth;
    return extract(b, source.parts[1],
                   getPanelIndex(source, index, index[storage.axis], column));
  });
}
