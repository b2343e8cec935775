#include "Emulator/GPU/Banks.h"

#include "Emulator/GPU/Workgroup.h"
#include "llvm/ADT/Sequence.h"

using namespace llvm;

namespace mlir::bfp::emulator {

BankRule BankRule::inRuns(unsigned accessBytes, unsigned bankCount,
                          unsigned phaseLanes) {
  BankRule rule{accessBytes, bankCount};
  for (unsigned first = 0; first < kMaxLanes; first += phaseLanes)
    rule.phases.push_back(maskTrailingOnes<LaneMask>(phaseLanes) << first);
  return rule;
}

unsigned BankAccess::countConflicts(const BankRule &rule, LaneMask phase,
                                    unsigned start, unsigned bytes) const {
  constexpr unsigned kBankBytes = 4, kMaxBanks = 64;
  SmallVector<uint32_t, 128> words;
  for (LaneMask left = phase & lanes; left; left &= left - 1) {
    uint32_t offset = offsets[countr_zero(left)] + start;
    append_range(words, seq_inclusive(offset / kBankBytes,
                                      (offset + bytes - 1) / kBankBytes));
  }
  // Lanes that want the same word share one cycle.
  sort(words);
  words.erase(unique(words), words.end());
  std::array<unsigned, kMaxBanks> cycles = {};
  unsigned longest = 1;
  for (uint32_t word : words)
    longest = std::max(longest, ++cycles[word % rule.bankCount]);
  return longest - 1;
}

void BankAccess::countConflicts(Wave &wave, Direction direction, unsigned bytes,
                                unsigned pieceBytes) const {
  const Architecture &architecture = wave.workgroup.architecture;
  ArrayRef<BankRule> rules = direction == Direction::Read
                                 ? architecture.readBanks
                                 : architecture.writeBanks;
  Launch::Counts &counts =
      wave.workgroup.launch.counts[wave.getLeader().site->index];
  for (unsigned start = 0; lanes && start < bytes; start += pieceBytes) {
    unsigned width = std::min(pieceBytes, bytes - start);
    const BankRule &rule = *find_if(
        rules, [&](const BankRule &rule) { return rule.accessBytes >= width; });
    for (LaneMask phase : rule.phases)
      counts.bankConflicts += countConflicts(rule, phase, start, width);
  }
}

} // namespace mlir::bfp::emulator
