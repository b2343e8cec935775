#include "Codegen/GPU/Multiplier.h"

using namespace mlir;
using namespace mlir::bfp;

Val Multiplier::loadOwnSlot(const OperandTile &tile, StagedOperand stage,
                            int64_t firstRow, int64_t index) const {
  auto [row, quarter] = device.getRowAndQuarter(lane);
  // A swizzle repeats within as many rows as a wave serves at once.
  Val address = stage.getCodes(getSlotOffset(tile, row, quarter) ^
                               (index * 4 * kSlotBytes));
  return device.loadStaged(address + firstRow * tile.getRowBytes(),
                           b.vector(b.i32, 4), kSlotBytes);
}

Val Multiplier::loadOwnScales(const OperandTile &tile, StagedOperand stage,
                              int64_t firstRow) const {
  auto [row, quarter] = device.getRowAndQuarter(lane);
  int64_t itemBytes = tile.format.scale->bits / 8,
          rowBytes = tile.getScaleWords() * 4;
  int64_t bytes = std::max(tile.scaleBytes / 4, itemBytes),
          unit = std::min<int64_t>(bytes, 4);
  Val first = quarter * (tile.scaleBytes / itemBytes) / 4 * itemBytes;
  Val address = stage.getScales(row * rowBytes + first);
  Type type = b.getIntegerType(unit * 8);
  return device.loadStaged(address + firstRow * rowBytes,
                           bytes > 4 ? b.vector(type, bytes / 4) : type,
                           std::min(bytes, kSlotBytes));
}
