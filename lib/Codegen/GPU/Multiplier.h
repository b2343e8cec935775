// A multiplier turns what one wave sees of a stage into matrix instructions,
// and says how it wants that stage arranged.
//
// In shared memory a row of codes is a run of 16-byte slots. Codes that the
// hardware wants spread out fill only part of each. The slot at position p
// holds the row's slot `getSourceSlot(p ^ swizzle(row))`. Scales are rows of
// words, cut into groups of `scaleWordsTogether`, and stored as
// [group][row][word].

#ifndef BFP_LIB_CODEGEN_GPU_MULTIPLIER_H
#define BFP_LIB_CODEGEN_GPU_MULTIPLIER_H

#include "Codegen/GPU/Device.h"

namespace mlir::bfp {

inline constexpr int64_t kSlotBytes = 16;

/// The sizes of one operand's part of a stage.
struct OperandTile {
  OperandTile(const MatrixAtom &atom, OperandFormat format, bool isLhs,
              int64_t rows, int64_t waveRows, int64_t depth)
      : format(format), isLhs(isLhs), rows(rows), waveRows(waveRows),
        slots(depth * atom.getStagedBits(*format.element) / 8 / kSlotBytes),
        slotPayload(depth * format.element->bits / 8 / slots),
        scaleBytes(format.scale ? depth / format.block * format.scale->bits / 8
                                : 0) {}

  int64_t getRowBytes() const { return slots * kSlotBytes; }
  int64_t getScaleWords() const {
    return llvm::divideCeilSigned(scaleBytes, 4);
  }

  OperandFormat format;
  bool isLhs;
  int64_t rows, waveRows;
  /// Of one row, in one wave's step along K.
  int64_t slots, slotPayload, scaleBytes;
};

/// Where a wave's first row of an operand lies in the first stage, and the
/// offset of the current one. That is added last, so that all else stays out of
/// the loop.
struct StagedOperand {
  Val codes, scales, stage;

  Val getCodes(Val offset) const { return codes + offset + stage; }
  Val getScales(Val offset) const { return scales + offset + stage; }
};

struct MultiplierSetup {
  Emitter &b;
  Device &device;
  const MatrixAtom &atom;
  GpuPlanAttr plan;
  OperandTile lhs, rhs;
  int64_t depth;
  Val lane;
};

class Multiplier : protected MultiplierSetup {
public:
  explicit Multiplier(const MultiplierSetup &setup) : MultiplierSetup(setup) {}
  virtual ~Multiplier() = default;

  /// By default each quarter of a wave's lanes owns a quarter of the step, so
  /// that it needs the fewest scales, and reads positions q, q + 4, and so on.
  virtual Val getSourceSlot(const OperandTile &tile, Val position) const {
    Val first = position % 4 * (tile.slots / 4);
    return first + position / 4;
  }
  virtual int64_t getScaleWordsTogether(const OperandTile &tile) const {
    return tile.getScaleWords();
  }

  /// The row whose scales are stored in place of `row`'s. It stays within a
  /// wave's.
  virtual Val getScaleSourceRow(const OperandTile &tile, Val row) const {
    return row;
  }

  SumLayout getSumLayout() const { return device.getSumLayout(atom, lane); }
  /// The exponent of the power of two by which the sums come out too large.
  virtual int getBoost() const { return 0; }
  /// Whether a sum that is not finite may be wrong, and must be computed again.
  virtual bool needsRepair() const = 0;

  /// Adds one step to `sums`, which has those of each atom as
  /// [row][column].
  virtual void emitStep(StagedOperand lhsStage, StagedOperand rhsStage,
                        MutableArrayRef<Val> sums) = 0;

protected:
  /// The offset of a position in a row below 16.
  Val getSlotOffset(const OperandTile &tile, Val row, Val position) const {
    Val rowStart = row * tile.getRowBytes();
    return rowStart |
           ((position ^ device.getSwizzle(row, tile.slots)) * kSlotBytes);
  }
  /// In the default arrangement: the `index`th slot of this lane's quarter, and
  /// the quarter's scale codes, for the lane's row after `firstRow`.
  Val loadOwnSlot(const OperandTile &tile, StagedOperand stage,
                  int64_t firstRow, int64_t index) const;
  Val loadOwnScales(const OperandTile &tile, StagedOperand stage,
                    int64_t firstRow) const;
};

/// Decodes operands in registers, for an atom that takes 16-bit floats.
std::unique_ptr<Multiplier>
createDecodingMultiplier(const MultiplierSetup &setup);

} // namespace mlir::bfp

#endif // BFP_LIB_CODEGEN_GPU_MULTIPLIER_H
