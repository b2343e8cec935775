// A workgroup's shared memory, addressed by 32-bit offsets. It remembers who
// last wrote and read each byte, so a race is found whatever the schedule: if
// wave 0 stores a byte and wave 1 loads it with no barrier between them,
// whichever comes second fails.

#ifndef BFP_EMULATOR_GPU_SHAREDMEMORY_H
#define BFP_EMULATOR_GPU_SHAREDMEMORY_H

#include "Emulator/GPU/Architecture.h"

namespace mlir::bfp::emulator {

class SharedMemory {
public:
  explicit SharedMemory(size_t bytes) : data(bytes), history(bytes) {}

  /// Poisons the contents and forgets every access.
  void reset();

  void load(Thread &thread, uint32_t offset, llvm::MutableArrayRef<uint8_t> to);
  void store(Thread &thread, uint32_t offset, llvm::ArrayRef<uint8_t> from);
  /// Lets the next barrier publish the stores that `wave` has made so far.
  void waitForStores(Wave &wave);

  /// Nobody may touch the destination of a copy between these two.
  void startCopy(Thread &thread, uint32_t offset, llvm::ArrayRef<uint8_t> from);
  void finishCopy(Thread &thread, uint32_t offset,
                  llvm::ArrayRef<uint8_t> from);

  /// Where an atomic operation, which races only with plain accesses, acts.
  uint8_t *locateAtomic(Thread &thread, uint32_t offset, size_t bytes);

private:
  enum class Kind : uint8_t { Read, Write, Atomic, UnwaitedStore, Copying };

  /// As constructed, it happens before everything.
  struct Access {
    uint32_t clock = 0, site = 0;
    uint16_t thread = 0;
    uint8_t wave = 0;
    Kind kind = Kind::Read;
  };

  struct History {
    Access write;
    /// The last read, and an earlier one that is not ordered before it. If
    /// there are several, one by another wave is kept.
    Access reads[2];
  };

  struct Store {
    uint32_t offset, bytes;
  };

  static Access makeAccess(const Thread &thread, Kind kind);
  static bool happensBefore(const Access &earlier, const Thread &thread);
  [[noreturn]] static void failOnRace(Thread &thread, uint32_t offset,
                                      const Access &earlier);

  llvm::MutableArrayRef<History> getHistory(Thread &thread, uint32_t offset,
                                            size_t bytes);
  void write(Thread &thread, uint32_t offset, llvm::ArrayRef<uint8_t> from,
             Kind kind);

  std::vector<uint8_t> data;
  std::vector<History> history;
  std::array<std::vector<Store>, kMaxWaves> unwaitedStores;
};

} // namespace mlir::bfp::emulator

#endif // BFP_EMULATOR_GPU_SHAREDMEMORY_H
