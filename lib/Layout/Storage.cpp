#include "bfp/Layout/Storage.h"

#include "mlir/IR/BuiltinTypeInterfaces.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::bfp;

llvm::hash_code bfp::hash_value(const Layout &layout) {
  return llvm::hash_combine(layout.kind, layout.panelWidth);
}

raw_ostream &bfp::operator<<(raw_ostream &os, const Layout &layout) {
  return layout.isCanonical() ? os << "canonical"
                              : os << "panels<" << layout.panelWidth << '>';
}

SmallVector<BitField, 3> bfp::getPanelFields(int bits, int depth) {
  if (bits != 6)
    return {{depth * bits / 32, depth * bits % 32, 0, bits}};
  int firstWord = depth / 16 * 3, word = depth % 16 / 4, shift = depth % 4 * 8;
  if (word < 3)
    return {{firstWord + word, shift, 0, 6}};
  return {{firstWord, shift + 6, 0, 2},
          {firstWord + 1, shift + 6, 2, 2},
          {firstWord + 2, shift + 6, 4, 2}};
}

int64_t Extent::evaluate(ArrayRef<int64_t> shape) const {
  if (!axis)
    return times;
  if (ShapedType::isDynamic(shape[*axis]))
    return ShapedType::kDynamic;
  return llvm::divideCeilSigned(shape[*axis] * multiplier, divisor) * times;
}

StringRef Part::getName() const {
  return kind == Kind::Codes    ? "codes"
         : kind == Kind::Scales ? "scales"
                                : "tensor_scale";
}

SmallVector<int64_t> Part::getShape(ArrayRef<int64_t> tensorShape) const {
  return llvm::map_to_vector<6>(extents, [&](const Extent &extent) {
    return extent.evaluate(tensorShape);
  });
}

int64_t Storage::getBlockExtent(int64_t dim) const {
  return dim == axis ? format.block.front() : 1;
}

SmallVector<Part, 3> Storage::getParts() const {
  Part codes{Part::Kind::Codes, nullptr};
  Part scales{Part::Kind::Scales,
              format.scale->bits > 8 ? format.scale : nullptr};
  for (int64_t dim = 0; dim < (layout.isCanonical() ? rank : rank - 2); ++dim) {
    codes.extents.push_back({dim});
    scales.extents.push_back({.axis = dim, .divisor = getBlockExtent(dim)});
  }

  int64_t bits = format.element->bits;
  if (layout.isCanonical()) {
    codes.extents.back() = {.axis = rank - 1, .multiplier = bits, .divisor = 8};
  } else {
    int64_t width = layout.panelWidth, block = getBlockExtent(axis);
    int64_t padded = std::max(block, Layout::kGroupDepth);
    Extent panels{.axis = getColumnAxis(), .divisor = width};
    codes.extents.append({panels,
                          {.axis = axis, .divisor = Layout::kGroupDepth},
                          {.times = width * Layout::kGroupDepth * bits / 8}});
    scales.extents.append(
        {panels,
         {.axis = axis, .divisor = padded, .times = padded / block},
         {.times = width}});
  }

  SmallVector<Part, 3> parts = {codes, scales};
  if (format.hasTensorScale)
    parts.push_back({Part::Kind::TensorScale, &Encoding::getF32()});
  return parts;
}
