// Counts bank conflicts. If 32 lanes of an NVIDIA warp each load the word at
// 128 * lane, they want 32 words of bank 0: 32 cycles where one would do, which
// counts as 31 conflicts.

#ifndef BFP_EMULATOR_GPU_BANKS_H
#define BFP_EMULATOR_GPU_BANKS_H

#include "Emulator/GPU/Architecture.h"

namespace mlir::bfp::emulator {

enum class Direction { Read, Write };

/// Where in shared memory the lanes of one instruction go.
class BankAccess {
public:
  void add(unsigned lane, uint32_t offset) {
    lanes |= LaneMask(1) << lane;
    offsets[lane] = offset;
  }

  /// Charges the conflicts to the instruction that `wave` is at. Each lane
  /// moves `bytes`, in pieces of `pieceBytes`, which is at most 16.
  void countConflicts(Wave &wave, Direction direction, unsigned bytes,
                      unsigned pieceBytes) const;
  void countConflicts(Wave &wave, Direction direction, unsigned bytes) const {
    countConflicts(wave, direction, bytes, bytes);
  }

private:
  unsigned countConflicts(const BankRule &rule, LaneMask phase, unsigned start,
                          unsigned bytes) const;

  LaneMask lanes = 0;
  std::array<uint32_t, kMaxLanes> offsets;
};

} // namespace mlir::bfp::emulator

#endif // BFP_EMULATOR_GPU_BANKS_H
