// Where a thread is in the launch, barriers, and scheduling hints.

#include "Emulator/AMD/Amd.h"
#include "Emulator/GPU/Position.h"
#include "Emulator/GPU/Workgroup.h"
#include "llvm/Support/Endian.h"

using namespace llvm;
using support::endian::write16le;
using support::endian::write32le;

namespace mlir::bfp::emulator::amd {
namespace {

void readWaveSize(Thread &thread) { thread.setResult(kWaveSize); }

/// Adds to operand 1 the bits of a half of a lane mask that lie below this
/// lane.
Model bindCountLanesBelow(Groups groups) {
  return Model([shift = groups[1] == "hi" ? 32 : 0](Thread &thread) {
    LaneMask below = maskTrailingOnes<LaneMask>(thread.lane);
    thread.setResult(thread.get(1) +
                     popcount(thread.get<LaneMask>(0) << shift & below));
  });
}

/// The sizes in the hidden arguments of code object version 5 or 6, or in the
/// HSA dispatch packet. Other fields are poison.
Model bindDriverData(Groups groups) {
  return Model([name = groups[1]](Thread &thread) {
    Launch &launch = thread.workgroup.launch;
    std::vector<uint8_t> &data = launch.driverData[name];
    if (data.empty()) {
      data.assign(24, kPoisonByte);
      for (unsigned axis = 0; axis < 3; ++axis) {
        uint32_t count = launch.options.grid[axis];
        uint32_t size = launch.options.workgroup[axis];
        if (name == "dispatch") {
          write16le(&data[4 + 2 * axis], size);
          write32le(&data[12 + 4 * axis], count * size);
        } else {
          write32le(&data[4 * axis], count);
          write16le(&data[12 + 2 * axis], size);
          write16le(&data[18 + 2 * axis], 0); // No workgroup is partial.
        }
      }
      launch.buffers.push_back({data.data(), data.size(), false});
    }
    thread.setResult(bit_cast<uint64_t>(data.data()));
  });
}

void waitAtBarrier(Wave &wave) {
  wave.workgroup.arrive(wave, 0, Workgroup::Arrival::Wait);
}

constexpr ModelRow kModels[] = {
    {"workitem.id.([xyz])", bindThreadId},
    {"workgroup.id.([xyz])", bindWorkgroupId},
    {"wavefrontsize", onThread<readWaveSize>},
    {"mbcnt.(lo|hi)", bindCountLanesBelow},
    {"(implicitarg|dispatch).ptr", bindDriverData},
    {"s.barrier", onWave<Lanes::Live, waitAtBarrier>},
    {"(wave|sched|sched.group).barrier", doNothing},
    {"(iglp.opt|s.setprio|s.nop|s.sleep)", doNothing},
};

} // namespace

ModelTable getDispatchModels() { return kModels; }

} // namespace mlir::bfp::emulator::amd
