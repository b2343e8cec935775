#include "Transforms/CpuPlanner.h"

using namespace mlir;
using namespace mlir::bfp;
using enum Atom::Operand;

namespace {

/// Whether scales can be multiplied into the atom's operands without loss.
bool canFold(const OperandFormat &format, const Atom &atom) {
  if (!format.scale || atom.operand == F32)
    return true;
  return atom.operand == BF16 &&
         format.getPrecision() <= Encoding::getBF16().getPrecision();
}

bool canTake(const OperandFormat &format, const Atom &atom) {
  if (atom.operand == F32)
    return true;
  if (!format.scale)
    return !atom.isInteger() &&
           format.element == &(atom.operand == F16 ? Encoding::getF16()
                                                   : Encoding::getBF16());
  // Scales that change at every step along K cannot wait for a partial sum.
  if (format.block == 1 && !canFold(format, atom))
    return false;
  return !atom.isInteger() || format.element->fitsInt8();
}

/// Whether 16-bit sums hold every pair of products, and half of a segment's.
bool fitsNarrowSums(const OperandFormat &lhs, const OperandFormat &rhs) {
  double product = lhs.element->getSpan() * rhs.element->getSpan();
  int64_t segment = std::min({lhs.block, rhs.block, Layout::kGroupDepth});
  return product * segment / 2 <= INT16_MAX;
}

struct Schedule {
  int64_t streamRows;
  SmallVector<int64_t> streamStrips, slabStrips;
  int64_t chunkDepth;
};

Schedule chooseSchedule(const Target &target, const Atom &atom,
                        bool defersScales) {
  // A strip needs two vectors of sums a row, and the slab must fit half of a
  // 32 KiB L1 cache.
  int64_t chunkDepth = std::min(2048 * atom.getDepth() / atom.lanes, 512);
  if (target.getRegisters() == 32)
    // With deferred scales, six rows let the totals stay in registers too.
    return {32,
            {8, 4, 2, 1},
            defersScales ? SmallVector<int64_t>{6, 4, 2, 1}
                         : SmallVector<int64_t>{12, 4, 2, 1},
            chunkDepth};
  if (defersScales)
    return {3, {3, 2, 1}, {5, 4, 2, 1}, chunkDepth};
  return {3, {2, 1}, {6, 4, 2, 1}, chunkDepth};
}

} // namespace

CpuPlanAttr bfp::planCpuMatmul(MatmulOp op, const Target &target) {
  OperandFormat lhs = op.getLhsOperandFormat(), rhs = op.getRhsOperandFormat();
  SmallVector<const Atom *> atoms = target.getAtoms();
  const Atom &atom = **llvm::find_if(atoms, [&](const Atom *candidate) {
    return canTake(lhs, *candidate) && canTake(rhs, *candidate) &&
           (!candidate->hasNarrowSums || fitsNarrowSums(lhs, rhs));
  });
  bool foldsLhs = canFold(lhs, atom), foldsRhs = canFold(rhs, atom);
  Schedule schedule = chooseSchedule(target, atom, !foldsLhs || !foldsRhs);

  if (rhs.scale && rhs.block == 1) {
    schedule.streamRows = 0;
    schedule.streamStrips.clear();
  }
  if (int64_t rows = op.getRowsPerBatch(); ShapedType::isStatic(rows)) {
    bool streams =
        !schedule.streamStrips.empty() && rows <= schedule.streamRows;
    (streams ? schedule.slabStrips : schedule.streamStrips).clear();
    llvm::erase_if(
        streams ? schedule.streamStrips : schedule.slabStrips,
        [&](int64_t height) { return height > std::max<int64_t>(rows, 1); });
  }

  constexpr int64_t kBlockRows = 256;
  Builder builder(op);
  return CpuPlanAttr::get(op.getContext(), atom.name, foldsLhs, foldsRhs,
                          schedule.streamRows,
                          builder.getDenseI64ArrayAttr(schedule.streamStrips),
                          builder.getDenseI64ArrayAttr(schedule.slabStrips),
                          schedule.chunkDepth, kBlockRows);
}
