#include "Emulator/GPU/SharedMemory.h"

#include "Emulator/GPU/Workgroup.h"

using namespace llvm;

namespace mlir::bfp::emulator {

void SharedMemory::reset() {
  fill(data, kPoisonByte);
  fill(history, History());
  unwaitedStores = {};
}

SharedMemory::Access SharedMemory::makeAccess(const Thread &thread, Kind kind) {
  const Wave &wave = thread.wave;
  return {wave.clocks[wave.index], thread.site->index, uint16_t(thread.index),
          uint8_t(wave.index), kind};
}

bool SharedMemory::happensBefore(const Access &earlier, const Thread &thread) {
  if (earlier.kind == Kind::Copying)
    return false;
  if (earlier.kind != Kind::UnwaitedStore &&
      earlier.clock < thread.wave.clocks[earlier.wave])
    return true;
  return thread.workgroup.architecture.isLockstep
             ? earlier.wave == thread.wave.index
             : earlier.thread == thread.index;
}

void SharedMemory::failOnRace(Thread &thread, uint32_t offset,
                              const Access &earlier) {
  const char *cause = "wrote it, and no barrier follows";
  if (earlier.kind == Kind::Read)
    cause = "read it, and no barrier follows";
  else if (earlier.kind == Kind::Copying)
    cause = "started a copy to it, and no wait follows";
  else if (earlier.kind == Kind::UnwaitedStore)
    cause = "wrote it, and no wait and barrier follow";
  thread.fail("race on shared byte {0}: thread {1} {2}\n  after {3}", offset,
              earlier.thread, cause,
              thread.workgroup.launch.kernel.sites[earlier.site].source);
}

MutableArrayRef<SharedMemory::History>
SharedMemory::getHistory(Thread &thread, uint32_t offset, size_t bytes) {
  if (!isWithin(offset, bytes, 0, data.size()))
    thread.fail("out-of-bounds access of {0} bytes at offset {1} of shared "
                "memory, which has {2}",
                bytes, offset, data.size());
  return MutableArrayRef(history).slice(offset, bytes);
}

void SharedMemory::load(Thread &thread, uint32_t offset,
                        MutableArrayRef<uint8_t> to) {
  Access access = makeAccess(thread, Kind::Read);
  for (History &byte : getHistory(thread, offset, to.size())) {
    if (!happensBefore(byte.write, thread))
      failOnRace(thread, &byte - history.data(), byte.write);
    auto &[last, earlier] = byte.reads;
    if (!happensBefore(last, thread) &&
        (last.wave != access.wave || happensBefore(earlier, thread)))
      earlier = last;
    last = access;
  }
  std::memcpy(to.data(), data.data() + offset, to.size());
}

void SharedMemory::write(Thread &thread, uint32_t offset,
                         ArrayRef<uint8_t> from, Kind kind) {
  Access access = makeAccess(thread, kind);
  for (History &byte : getHistory(thread, offset, from.size())) {
    uint32_t at = &byte - history.data();
    // Writes of one value commute, and kernels do let spare threads repeat one.
    if (data[at] != from[at - offset] && !happensBefore(byte.write, thread))
      failOnRace(thread, at, byte.write);
    for (const Access &read : byte.reads)
      if (!happensBefore(read, thread))
        failOnRace(thread, at, read);
    byte.write = access;
    data[at] = from[at - offset];
  }
}

void SharedMemory::store(Thread &thread, uint32_t offset,
                         ArrayRef<uint8_t> from) {
  if (!thread.workgroup.architecture.storesNeedWait)
    return write(thread, offset, from, Kind::Write);
  write(thread, offset, from, Kind::UnwaitedStore);
  unwaitedStores[thread.wave.index].push_back({offset, uint32_t(from.size())});
}

void SharedMemory::waitForStores(Wave &wave) {
  for (auto [offset, bytes] : unwaitedStores[wave.index])
    for (History &byte : MutableArrayRef(history).slice(offset, bytes))
      if (byte.write.kind == Kind::UnwaitedStore &&
          byte.write.wave == wave.index) {
        byte.write.kind = Kind::Write;
        byte.write.clock = wave.clocks[wave.index];
      }
  unwaitedStores[wave.index].clear();
}

void SharedMemory::startCopy(Thread &thread, uint32_t offset,
                             ArrayRef<uint8_t> from) {
  write(thread, offset, from, Kind::Copying);
}

void SharedMemory::finishCopy(Thread &thread, uint32_t offset,
                              ArrayRef<uint8_t> from) {
  for (History &byte : MutableArrayRef(history).slice(offset, from.size())) {
    if (byte.write.kind != Kind::Copying || byte.write.thread != thread.index)
      continue;
    byte.write.kind = Kind::Write;
    byte.write.clock = thread.wave.clocks[thread.wave.index];
  }
  copy(from, data.begin() + offset);
}

uint8_t *SharedMemory::locateAtomic(Thread &thread, uint32_t offset,
                                    size_t bytes) {
  for (History &byte : getHistory(thread, offset, bytes)) {
    for (const Access &earlier : {byte.write, byte.reads[0], byte.reads[1]})
      if (earlier.kind != Kind::Atomic && !happensBefore(earlier, thread))
        failOnRace(thread, &byte - history.data(), earlier);
    byte.write = makeAccess(thread, Kind::Atomic);
  }
  return data.data() + offset;
}

} // namespace mlir::bfp::emulator
