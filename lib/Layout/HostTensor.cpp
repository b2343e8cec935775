#include "bfp/Layout/HostTensor.h"

#include "bfp/Format/Codec.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>
#include <cstring>

using namespace mlir;
using namespace mlir::bfp;

std::vector<uint32_t> bfp::readCodes(ArrayRef<char> bytes,
                                     const Encoding &encoding) {
  size_t itemBytes = encoding.bits / 8;
  std::vector<uint32_t> codes(bytes.size() / itemBytes);
  for (auto [i, code] : llvm::enumerate(codes))
    std::memcpy(&code, &bytes[i * itemBytes], itemBytes);
  return codes;
}

HostTensor::HostTensor(const Storage &storage, ArrayRef<int64_t> shape)
    : storage{storage.format, storage.rank, storage.axis}, shape(shape),
      codes(llvm::product_of(shape)),
      scales(llvm::product_of(getScaleShape())) {}

SmallVector<int64_t> HostTensor::getScaleShape() const {
  return storage.getParts()[1].getShape(shape);
}

template <typename Visit>
void HostTensor::forEachBlock(Visit visit) const {
  int64_t length = shape[storage.axis], size = storage.format.getBlockSize();
  int64_t stride =
      llvm::product_of(ArrayRef(shape).drop_front(storage.axis + 1));
  int64_t blocks = llvm::divideCeilSigned(length, size);
  for (int64_t scale = 0, end = scales.size(); scale < end; ++scale) {
    int64_t outer = scale / stride / blocks,
            start = scale / stride % blocks * size;
    visit(scale, (outer * length + start) * stride + scale % stride,
          std::min(size, length - start), stride);
  }
}

template <typename Visit, typename VisitScale>
void HostTensor::forEachPlace(Layout layout, Visit visit,
                              VisitScale visitScale) const {
  int bits = storage.format.element->bits;
  if (layout.isCanonical()) {
    int64_t length = shape.back(), rowBits = llvm::alignTo(length * bits, 8);
    for (int64_t code = 0, row = 0, end = codes.size(); code < end; ++row)
      for (int64_t i = 0; i < length; ++i)
        visit(code++, row * rowBits + i * bits, 0, bits);
    for (size_t scale = 0; scale < scales.size(); ++scale)
      visitScale(scale, scale);
    return;
  }

  constexpr int64_t kDepth = Layout::kGroupDepth;
  SmallVector<Part, 3> parts =
      Storage{storage.format, storage.rank, storage.axis, layout}.getParts();
  int64_t groups = parts[0].getShape(shape).end()[-2];
  int64_t scaleRows = parts[1].getShape(shape).end()[-2];
  int64_t width = layout.panelWidth, depth = shape[storage.axis];
  int64_t columns = shape[storage.getColumnAxis()];
  int64_t panels = llvm::divideCeilSigned(columns, width);
  SmallVector<SmallVector<BitField, 3>> fields;
  for (int k = 0; k < kDepth; ++k)
    fields.push_back(getPanelFields(bits, k));

  forEachBlock([&](int64_t scale, int64_t first, int64_t count,
                   int64_t stride) {
    int64_t start = first / stride % depth;
    int64_t column = first / (stride * depth) * stride + first % stride;
    int64_t panel = column / columns * panels + column % columns / width;
    int64_t lane = column % columns % width;
    int64_t block = start / storage.format.getBlockSize();
    visitScale(scale, (panel * scaleRows + block) * width + lane);
    for (int64_t i = 0, k = start; i < count; ++i, ++k)
      for (const BitField &field : fields[k % kDepth]) {
        int64_t row = (panel * groups + k / kDepth) * bits + field.word;
        visit(first + i * stride, (row * width + lane) * 32 + field.wordShift,
              field.codeShift, field.width);
      }
  });
}

HostTensor HostTensor::read(const Storage &storage, ArrayRef<int64_t> shape,
                            ArrayRef<ArrayRef<char>> parts) {
  HostTensor tensor(storage, shape);
  const auto *bytes = reinterpret_cast<const uint8_t *>(parts[0].data());
  std::vector<uint32_t> items = readCodes(parts[1], *storage.format.scale);
  tensor.forEachPlace(
      storage.layout,
      [&](int64_t code, uint64_t bit, int codeShift, int width) {
        unsigned window = bytes[bit / 8] | bytes[(bit + width - 1) / 8] << 8;
        tensor.codes[code] |= (window >> bit % 8 & ((1U << width) - 1))
                              << codeShift;
      },
      [&](int64_t scale, int64_t item) { tensor.scales[scale] = items[item]; });
  if (storage.format.hasTensorScale)
    std::memcpy(&tensor.tensorScale, parts[2].data(), sizeof(float));
  return tensor;
}

SmallVector<Bytes, 3> HostTensor::write(Layout layout) const {
  SmallVector<Bytes, 3> parts;
  for (const Part &part :
       Storage{storage.format, storage.rank, storage.axis, layout}.getParts())
    parts.emplace_back(llvm::product_of(part.getShape(shape)) *
                       part.getItemBytes());
  auto *bytes = reinterpret_cast<uint8_t *>(parts[0].data());
  size_t scaleBytes = storage.format.scale->bits / 8;
  forEachPlace(
      layout,
      [&](int64_t code, uint64_t bit, int codeShift, int width) {
        unsigned window = (codes[code] >> codeShift & ((1U << width) - 1))
                          << bit % 8;
        bytes[bit / 8] |= window;
        bytes[(bit + width - 1) / 8] |= window >> 8;
      },
      [&](int64_t scale, int64_t item) {
        std::memcpy(&parts[1][item * scaleBytes], &scales[scale], scaleBytes);
      });
  if (storage.format.hasTensorScale)
    std::memcpy(parts[2].data(), &tensorScale, sizeof(float));
  return parts;
}

HostTensor HostTensor::quantize(const Storage &storage, ArrayRef<int64_t> shape,
                                ArrayRef<float> values,
                                const QuantizeOptions &options) {
  const Format &format = storage.format;
  HostTensor tensor(storage, shape);
  if (format.hasTensorScale)
    tensor.tensorScale = options.tensorScale
                             ? *options.tensorScale
                             : computeTensorScale(format, options.rule, values);
  Codec codec{format, tensor.tensorScale};
  SmallVector<float, Format::kMaxBlockSize> block;
  tensor.forEachBlock([&](int64_t scale, int64_t first, int64_t count,
                          int64_t stride) {
    block.clear();
    for (int64_t i = 0; i < count; ++i)
      block.push_back(values[first + i * stride]);
    uint32_t code = options.scales ? (*options.scales)[scale]
                                   : codec.computeScale(block, options.rule);
    float divisor = codec.getDivisor(code);
    bool isNan = std::isnan(divisor) ||
                 !llvm::all_of(block, [](float x) { return std::isfinite(x); });
    tensor.scales[scale] = isNan ? format.scale->getNanCode() : code;
    for (int64_t i = 0; i < count && !isNan; ++i) {
      int64_t index = first + i * stride;
      uint32_t random = options.rounding == Rounding::Stochastic
                            ? getRandomBits(options.seed, index / shape.back(),
                                            index % shape.back())
                            : 0;
      tensor.codes[index] =
          format.element->encode(block[i] / divisor, options.rounding, random);
    }
  });
  return tensor;
}

Bytes HostTensor::dequantize(const Encoding &result) const {
  size_t itemBytes = result.bits / 8;
  Bytes bytes(codes.size() * itemBytes);
  Codec codec{storage.format, tensorScale};
  forEachBlock(
      [&](int64_t scale, int64_t first, int64_t count, int64_t stride) {
        for (int64_t index = first; count-- > 0; index += stride) {
          double value = codec.decode(codes[index], scales[scale]);
          // In an IEEE encoding, infinity follows the largest finite code.
          uint32_t code = result.encode(value) + std::isinf(value);
          std::memcpy(&bytes[index * itemBytes], &code, itemBytes);
        }
      });
  return bytes;
}

/// Fills `to`, of `shape`, from the items of `from` at the given strides.
template <typename T>
static void gather(std::vector<T> &to, ArrayRef<int64_t> shape,
                   const std::vector<T> &from, int64_t offset,
                   ArrayRef<int64_t> strides) {
  SmallVector<int64_t> index(shape.size());
  for (T &item : to) {
    item = from[offset];
    for (int64_t dim = shape.size() - 1; dim >= 0; --dim) {
      offset += strides[dim];
      if (++index[dim] < shape[dim])
        break;
      offset -= strides[dim] * std::exchange(index[dim], 0);
    }
  }
}

HostTensor HostTensor::slice(int64_t axis, int64_t offset, int64_t size) const {
  SmallVector<int64_t> newShape = shape;
  newShape[axis] = size;
  HostTensor result(storage, newShape);
  SmallVector<int64_t> strides = computeStrides(shape);
  gather(result.codes, newShape, codes, offset * strides[axis], strides);
  strides = computeStrides(getScaleShape());
  gather(result.scales, result.getScaleShape(), scales,
         offset / storage.getBlockExtent(axis) * strides[axis], strides);
  result.tensorScale = tensorScale;
  return result;
}

HostTensor HostTensor::transpose(ArrayRef<int64_t> permutation) const {
  int64_t axis = invertPermutationVector(permutation)[storage.axis];
  HostTensor result({storage.format, storage.rank, axis},
                    applyPermutation(shape, permutation));
  gather(result.codes, result.shape, codes, 0,
         applyPermutation(computeStrides(shape), permutation));
  gather(result.scales, result.getScaleShape(), scales, 0,
         applyPermutation(computeStrides(getScaleShape()), permutation));
  result.tensorScale = tensorScale;
  return result;
}

HostTensor HostTensor::reshape(ArrayRef<int64_t> newShape,
                               int64_t newAxis) const {
  HostTensor result = *this;
  result.shape.assign(newShape);
  result.storage.rank = newShape.size();
  result.storage.axis = newAxis;
  return result;
}
