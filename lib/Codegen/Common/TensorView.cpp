#include "Codegen/Common/TensorView.h"

using namespace mlir;
using namespace mlir::bfp;

const Encoding &TensorView::getElement() const {
  return *OperandFormat::get(type, 0).element;
}

const Encoding *TensorView::getScale() const {
  return OperandFormat::get(type, 0).scale;
}

int64_t TensorView::getBlockExtent(int64_t axis) const {
  return OperandFormat::get(type, axis).block;
}

Val TensorView::multiplySizes(int64_t first, int64_t last) const {
  Val product = codes.getEmitter().size(1);
  for (int64_t axis = first; axis < last; ++axis)
    product = product * sizes[axis];
  return product;
}

Val TensorView::getCodeBytes(Val count) const {
  int bits = getElement().bits;
  return bits % 8 == 0 ? count * (bits / 8) : ceilDiv(count * bits, 8);
}

Val TensorView::getScalesPerRow() const {
  return ceilDiv(getRowLength(), getRowBlockExtent());
}

Val TensorView::getCodeAddress(Val row, Operand column) const {
  Val start = codes + row * getRowBytes();
  return start + getCodeBytes(row.getEmitter().size(column));
}

Val TensorView::getScaleAddress(Val row, Operand column) const {
  int64_t axis = getBlockType().getAxis(), last = getRank() - 1;
  if (axis != last) {
    // Number the rows as (outer, position along the block axis, inner).
    Val inner = multiplySizes(axis + 1, last), length = sizes[axis];
    Val position = row / inner;
    Val blocksBefore =
        position / length * ceilDiv(length, getBlockExtent(axis));
    Val block = blocksBefore + position % length / getBlockExtent(axis);
    row = block * inner + row % inner;
  }
  Val first = row * getScalesPerRow();
  Val index = first + row.getEmitter().size(column) / getRowBlockExtent();
  return scales + index * (getScale()->bits / 8);
}

RowBlocks::RowBlocks(const TensorView &view) {
  int64_t axis = view.getBlockType().getAxis();
  size = view.getBlockExtent(axis);
  outer = view.multiplySizes(0, axis);
  length = view.sizes[axis];
  blocks = ceilDiv(length, size);
  inner = view.multiplySizes(axis + 1, view.getRank() - 1);
}

RowBlocks::Block RowBlocks::get(Val index) const {
  Val block = index / inner, position = block % blocks * size;
  Val start = (block / blocks * length + position) * inner;
  return {start + index % inner, inner, min(length - position, size)};
}

MatmulSizes::MatmulSizes(MatmulOp op, const TensorView &lhs,
                         const TensorView &rhs)
    : batches(rhs.multiplySizes(0, rhs.getRank() - 2)),
      rowsPerBatch(lhs.multiplySizes(rhs.getRank() - 2, lhs.getRank() - 1)),
      columns(rhs.sizes[op.getRhsColumnAxis()]),
      depth(rhs.sizes[op.getRhsDepthAxis()]), result(lhs.sizes) {
  result.back() = columns;
}

KernelOperands::KernelOperands(Emitter &b, KernelOp kernel,
                               ArrayRef<Val> arguments)
    : b(b), resultType(kernel.getPayload()->getResult(0).getType()) {
  auto next = [&] { return arguments.consume_front(); };
  for (Value operand : kernel.getBody().getArguments()) {
    if (!isa<TensorType, BlockTensorType>(operand.getType())) {
      scalars[operand] = next();
      continue;
    }
    TensorView view{operand.getType()};
    view.codes = next();
    if (BlockTensorType type = view.getBlockType()) {
      view.scales = next();
      if (type.getFormat().hasTensorScale)
        view.tensorScale = b.load(next(), b.f32, 4);
    }
    for (int64_t size : getLogicalShape(view.type))
      view.sizes.push_back(ShapedType::isDynamic(size) ? next() : b.size(size));
    tensors[operand] = view;
  }
  outputs.assign(arguments.begin(), arguments.end());
}

Val KernelOperands::getScalar(Value operand) const {
  if (!operand)
    return {};
  if (isa<TensorType>(operand.getType()))
    return b.load(getTensor(operand).codes, b.f32, 4);
  return scalars.at(operand);
}

TensorView KernelOperands::getResult(ArrayRef<Val> sizes) const {
  return {resultType, Vals(sizes), outputs[0],
          outputs.size() > 1 ? outputs[1] : Val()};
}
