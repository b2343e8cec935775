#include "Transforms/GpuPlanner.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::bfp;

namespace {

bool scalesNatively(const MatrixAtom &atom, const OperandFormat &format) {
  return format.scale && format.scale->name == atom.scale &&
         format.block == atom.block &&
         (atom.element.empty() ? !format.element->isInteger()
                               : format.element->name == atom.element);
}

/// Whether every element times every scale is an f16.
bool fitsF16(const OperandFormat &format) {
  const Encoding &f16 = Encoding::getF16();
  if (!format.scale)
    return format.element == &f16;
  return format.getPrecision() <= f16.getPrecision() &&
         format.element->getLargest() * format.scale->getLargest() <=
             f16.getLargest() &&
         format.element->getUnit() * format.scale->getUnit() >= f16.getUnit();
}

const MatrixAtom &chooseAtom(MatmulOp op, const Gpu &gpu) {
  auto takes = [](const MatrixAtom &atom, const OperandFormat &format) {
    if (atom.isScaled())
      return scalesNatively(atom, format);
    return atom.element == Encoding::getBF16().name || fitsF16(format);
  };
  return *llvm::find_if(gpu.family.atoms, [&](const MatrixAtom &atom) {
    return takes(atom, op.getLhsOperandFormat()) &&
           takes(atom, op.getRhsOperandFormat());
  });
}

/// A decoded value is rounded to f32 at most, and three bf16 terms hold that.
int64_t countTerms(const MatrixAtom &atom, const OperandFormat &format) {
  if (atom.element != Encoding::getBF16().name)
    return 1;
  return std::min(llvm::divideCeilSigned(format.getPrecision(),
                                         Encoding::getBF16().getPrecision()),
                  3);
}

std::string describe(const OperandFormat &format) {
  if (!format.scale)
    return ("dense " + format.element->name).str();
  if (format.block == 1)
    return (format.element->name + " blocked across K").str();
  return llvm::formatv("{0} in blocks of {1} with {2} scales",
                       format.element->name, format.block, format.scale->name);
}

struct TileShape {
  int64_t rows, columns, waveRows, waveColumns, splits = 1;
};

/// Largest first. A wave's part is as large as its registers allow, because
/// that sets how often each operand is read from shared memory or decoded.
constexpr TileShape kNvidiaTiles[] = {{128, 256, 64, 64},
                                      {128, 128, 64, 64},
                                      {64, 128, 32, 64},
                                      {64, 64, 32, 32},
                                      {32, 32, 16, 16}};
constexpr TileShape kAmdTiles[] = {{256, 256, 128, 128}, {256, 256, 128, 64},
                                   {128, 256, 64, 64},   {128, 128, 64, 64},
                                   {64, 64, 32, 32},     {32, 32, 16, 16}};
/// Decoding needs registers too. Where only the weights need it, tall waves
/// decode each of them least often.
constexpr TileShape kDecodingTiles[] = {{128, 128, 64, 64},
                                        {128, 128, 64, 32},
                                        {64, 128, 64, 32},
                                        {64, 64, 32, 32},
                                        {32, 32, 16, 16}};
constexpr TileShape kWeightDecodingTiles[] = {
    {128, 128, 128, 32}, {64, 128, 64, 32}, {64, 64, 64, 16}, {32, 32, 16, 16}};
/// With few rows, waves split K, so that narrow tiles can occupy every
/// processor.
constexpr TileShape kSmallTiles[] = {{16, 64, 16, 64, 4},
                                     {16, 32, 16, 32, 4},
                                     {16, 16, 16, 16, 4},
                                     {16, 16, 16, 16, 2}};
constexpr int64_t kSmallRows = 32;

class TilePlanner {
public:
  TilePlanner(MatmulOp op, const Gpu &gpu, const MatrixAtom &atom)
      : op(op), gpu(gpu), atom(atom) {}

  /// The first shape that fits and gives half the processors a tile, or else
  /// the last that fits. `rows` stands in for a dynamic M.
  GpuTileAttr choose(ArrayRef<TileShape> shapes, int64_t rows) {
    constexpr int64_t kTypicalColumns = 4096;
    ArrayRef<int64_t> weights = getLogicalShape(op.getRhs().getType());
    int64_t columns = weights[op.getRhsColumnAxis()], batches = 1;
    columns = ShapedType::isStatic(columns) ? columns : kTypicalColumns;
    rows = ShapedType::isStatic(op.getRowsPerBatch()) ? op.getRowsPerBatch()
                                                      : rows;
    for (int64_t size : weights.drop_back(2))
      batches *= ShapedType::isStatic(size) ? size : 1;

    GpuTileAttr tile;
    for (const TileShape &shape : shapes) {
      GpuTileAttr fitted = fit(shape);
      tile = fitted ? fitted : tile;
      double tiles = static_cast<double>(batches) *
                     llvm::divideCeilSigned(rows, shape.rows) *
                     llvm::divideCeilSigned(columns, shape.columns);
      if (fitted && tiles >= gpu.processors / 2.0 &&
          shape.rows < 2 * std::max<int64_t>(rows, 16))
        break;
    }
    return tile;
  }

private:
  int64_t getRowBytes(const OperandFormat &format, int64_t depth) const {
    int64_t scaleBytes =
        format.scale ? depth / format.block * format.scale->bits / 8 : 0;
    return depth * atom.getStagedBits(*format.element) / 8 +
           llvm::alignTo(scaleBytes, 4);
  }

  /// Deep steps mean few barriers, but at least two must fit in shared memory.
  GpuTileAttr fit(const TileShape &shape) {
    constexpr int64_t kMostStages = 4;
    // A longer step would decode more than registers hold, or have more scales
    // than a word.
    for (int64_t depth = !atom.isScaled()   ? 128
                         : shape.splits > 1 ? 512
                                            : 256;
         depth >= 128; depth /= 2) {
      int64_t stageBytes =
          shape.splits *
          (shape.rows * getRowBytes(op.getLhsOperandFormat(), depth) +
           shape.columns * getRowBytes(op.getRhsOperandFormat(), depth));
      int64_t stages =
          std::min(gpu.family.sharedBytes / stageBytes, kMostStages);
      if (stages >= 2)
        return GpuTileAttr::get(op.getContext(), shape.rows, shape.columns,
                                shape.waveRows, shape.waveColumns, shape.splits,
                                depth, stages);
    }
    return {};
  }

  MatmulOp op;
  const Gpu &gpu;
  const MatrixAtom &atom;
};

Value emitTransposed(OpBuilder &b, Location loc, Value matrices) {
  auto permutation = llvm::to_vector(
      llvm::seq<int64_t>(getLogicalShape(matrices.getType()).size()));
  std::swap(permutation.end()[-1], permutation.end()[-2]);
  if (isa<BlockTensorType>(matrices.getType()))
    return b.createOrFold<TransposeOp>(loc, matrices, permutation);
  Value empty = tensor::EmptyOp::create(
      b, loc,
      applyPermutation(tensor::getMixedSizes(b, loc, matrices), permutation),
      getElementTypeOrSelf(matrices));
  return linalg::TransposeOp::create(b, loc, matrices, empty, permutation)
      ->getResult(0);
}

} // namespace

std::string bfp::explainGpuDecoding(MatmulOp op, const Gpu &gpu) {
  if (chooseAtom(op, gpu).isScaled())
    return "";
  return llvm::formatv("{0} has no instruction for {1} times {2}", gpu.name,
                       describe(op.getLhsOperandFormat()),
                       describe(op.getRhsOperandFormat()));
}

QuantizeOp bfp::arrangeGpuOperands(OpBuilder &b, MatmulOp op) {
  Location loc = op.getLoc();
  QuantizeOp quantize;
  if (op.getLhsFormat()) {
    quantize = QuantizeOp::create(b, loc, op.getEffectiveLhsType(), op.getLhs(),
                                  /*scales=*/Value(), op.getLhsTensorScale(),
                                  /*seed=*/Value(), op.getLhsRuleAttr());
    op.getLhsMutable().set(quantize);
    op.getLhsTensorScaleMutable().clear();
    op.removeLhsFormatAttr();
    op.removeLhsRuleAttr();
  }
  if (!op.getTransposeB()) {
    op.getRhsMutable().set(emitTransposed(b, loc, op.getRhs()));
    op.setTransposeB(true);
  }
  for (OpOperand *operand : {&op.getLhsMutable(), &op.getRhsMutable()}) {
    auto type = dyn_cast<BlockTensorType>(operand->get().getType());
    if (type && type.getAxis() != type.getRank() - 1)
      operand->set(DequantizeOp::create(
          b, loc, RankedTensorType::get(type.getShape(), b.getF32Type()),
          operand->get()));
  }
  return quantize;
}

bool bfp::isArrangedForGpu(MatmulOp op) {
  auto isAlongRows = [](Type type) {
    auto blocked = dyn_cast<BlockTensorType>(type);
    return !blocked || (blocked.getLayout().isCanonical() &&
                        blocked.getAxis() == blocked.getRank() - 1);
  };
  return !op.getLhsFormat() && op.getTransposeB() &&
         llvm::all_of(op->getOperandTypes(), isAlongRows);
}

GpuPlanAttr bfp::planGpuMatmul(MatmulOp op, const Gpu &gpu) {
  const MatrixAtom &atom = chooseAtom(op, gpu);
  int64_t lhsTerms = countTerms(atom, op.getLhsOperandFormat());
  int64_t rhsTerms = countTerms(atom, op.getRhsOperandFormat());
  bool isNvidia = gpu.family.vendor == GpuFamily::Vendor::Nvidia;
  // NVIDIA's 255 registers do not hold the first.
  ArrayRef<TileShape> large =
      ArrayRef(kDecodingTiles).drop_front(isNvidia ? 1 : 0);
  // Without FP8, LLVM 22 moves the sums of AMD's first between registers.
  bool hasFp8 = op.getLhsOperandFormat().element->bits == 8 ||
                op.getRhsOperandFormat().element->bits == 8;
  if (atom.isScaled())
    large = isNvidia ? ArrayRef(kNvidiaTiles)
                     : ArrayRef(kAmdTiles).drop_front(hasFp8 ? 0 : 1);
  else if (lhsTerms * rhsTerms > 1)
    large = large.take_back(2);
  else if (!op.getLhsOperandFormat().scale && op.getRhsOperandFormat().scale)
    large = kWeightDecodingTiles;

  constexpr int64_t kTypicalRows = 1024;
  TilePlanner planner(op, gpu, atom);
  int64_t rows = op.getRowsPerBatch();
  bool isDynamic = ShapedType::isDynamic(rows);
  return GpuPlanAttr::get(
      op.getContext(), atom.name, lhsTerms, rhsTerms, kSmallRows,
      isDynamic || rows <= kSmallRows ? planner.choose(kSmallTiles, 1)
                                      : nullptr,
      isDynamic || rows > kSmallRows ? planner.choose(large, kTypicalRows)
                                     : nullptr);
}
