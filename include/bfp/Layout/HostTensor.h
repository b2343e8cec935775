// A block-scaled tensor that the compiler holds in its own memory, for folding.
// It keeps one code per item, whatever layout it was read from, so a transpose
// or a change of layout is a read, a shuffle of items and a write.

#ifndef BFP_LAYOUT_HOSTTENSOR_H
#define BFP_LAYOUT_HOSTTENSOR_H

#include "bfp/Layout/Storage.h"

#include <vector>

namespace mlir::bfp {

using Bytes = std::vector<char>;

/// The items of a little-endian array of `encoding`, as codes.
std::vector<uint32_t> readCodes(ArrayRef<char> bytes, const Encoding &encoding);

struct QuantizeOptions {
  ScaleRule rule;
  Rounding rounding = Rounding::NearestEven;
  uint64_t seed = 0;
  /// Left out, these are computed.
  std::optional<std::vector<uint32_t>> scales;
  std::optional<float> tensorScale;
};

class HostTensor {
public:
  static HostTensor read(const Storage &storage, ArrayRef<int64_t> shape,
                         ArrayRef<ArrayRef<char>> parts);
  static HostTensor quantize(const Storage &storage, ArrayRef<int64_t> shape,
                             ArrayRef<float> values,
                             const QuantizeOptions &options);

  SmallVector<Bytes, 3> write(Layout layout) const;
  Bytes dequantize(const Encoding &result) const;

  HostTensor slice(int64_t axis, int64_t offset, int64_t size) const;
  HostTensor transpose(ArrayRef<int64_t> permutation) const;
  /// Requires that every block keeps its elements.
  HostTensor reshape(ArrayRef<int64_t> newShape, int64_t newAxis) const;

private:
  HostTensor(const Storage &storage, ArrayRef<int64_t> shape);

  SmallVector<int64_t> getScaleShape() const;
  /// Calls `visit(scale, first, count, stride)` for each block: the index of
  /// its scale, and of its elements.
  template <typename Visit>
  void forEachBlock(Visit visit) const;
  /// Calls `visit(code, bit, codeShift, width)` for each run of a code's bits
  /// in `layout`, and `visitScale(scale, item)` for each scale.
  template <typename Visit, typename VisitScale>
  void forEachPlace(Layout layout, Visit visit, VisitScale visitScale) const;

  /// Always canonical.
  Storage storage;
  SmallVector<int64_t> shape;
  std::vector<uint8_t> codes;
  std::vector<uint32_t> scales;
  float tensorScale = 1;
};

} // namespace mlir::bfp

#endif // BFP_LAYOUT_HOSTTENSOR_H
