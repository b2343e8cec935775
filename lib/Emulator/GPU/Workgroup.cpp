#include "Emulator/GPU/Workgroup.h"

#include <numeric>

using namespace llvm;

namespace mlir::bfp::emulator {

GpuEmulator::Dim3 unflatten(uint64_t index, GpuEmulator::Dim3 box) {
  return {uint32_t(index % box.x), uint32_t(index / box.x % box.y),
          uint32_t(index / box.x / box.y)};
}

Workgroup::Workgroup(Launch &launch)
    : launch(launch), architecture(*launch.kernel.architecture),
      shared(launch.kernel.staticSharedBytes +
             launch.options.dynamicSharedBytes),
      random(launch.options.seed) {
  unsigned threadCount = launch.options.workgroup.getVolume();
  for (unsigned first = 0; first < threadCount; first += architecture.waveSize)
    waves.emplace_back(*this, waves.size(),
                       std::min(architecture.waveSize, threadCount - first));
}

Error Workgroup::runGrid() {
  // A stride coprime to the count visits each workgroup once, with no table.
  uint64_t count = launch.options.grid.getVolume();
  uint64_t next = random() % count, stride = random() % count;
  while (std::gcd(stride, count) != 1)
    ++stride;
  for (uint64_t done = 0; done < count; ++done) {
    id = unflatten(next, launch.options.grid);
    run();
    if (fault)
      return createStringError(*fault);
    next = (next + stride) % count;
  }
  return Error::success();
}

void Workgroup::run() {
  constexpr unsigned kLongestTurn = 64;
  shared.reset();
  barriers.clear();
  bufferResources.clear();
  for (Wave &wave : waves)
    wave.reset(random);

  auto canRun = [](Wave &wave) {
    return !wave.hasExited() && !wave.isAtBarrier;
  };
  while (!fault) {
    SmallVector<Wave *, kMaxWaves> ready(
        make_pointer_range(make_filter_range(waves, canRun)));
    if (ready.empty())
      return reportAnyDeadlock();
    Wave &wave = *ready[random() % ready.size()];
    for (unsigned steps = 1 + random() % kLongestTurn;
         steps && canRun(wave) && !fault; --steps)
      wave.step();
    // Fewer waves may be left for a barrier to wait for.
    openFullBarriers();
  }
}

void Workgroup::arrive(Wave &wave, unsigned barrierId, Arrival arrival,
                       std::optional<unsigned> waveCount) {
  Barrier &barrier = barriers[barrierId];
  if (barrier.arrivals++ && barrier.waveCount != waveCount)
    wave.getLeader().fail("waves disagree on how many threads barrier {0} "
                          "waits for",
                          barrierId);
  barrier.waveCount = waveCount;
  ++wave.clocks[wave.index];
  for (auto [joined, own] : zip_equal(barrier.clocks, wave.clocks))
    joined = std::max(joined, own);
  if (arrival == Arrival::Wait) {
    barrier.waiting.push_back(&wave);
    wave.isAtBarrier = true;
  }
  openFullBarriers();
}

unsigned Workgroup::getExpectedArrivals(const Barrier &barrier) const {
  return barrier.waveCount.value_or(
      count_if(waves, [](const Wave &wave) { return !wave.hasExited(); }));
}

void Workgroup::openFullBarriers() {
  for (auto &[barrierId, barrier] : make_early_inc_range(barriers)) {
    if (barrier.arrivals < getExpectedArrivals(barrier))
      continue;
    for (Wave *wave : barrier.waiting) {
      wave->clocks = barrier.clocks;
      wave->isAtBarrier = false;
    }
    barriers.erase(unsigned(barrierId));
  }
}

void Workgroup::reportAnyDeadlock() {
  for (auto &[barrierId, barrier] : barriers)
    if (!barrier.waiting.empty())
      return barrier.waiting.front()->getLeader().recordFault(
          formatv("deadlock: barrier {0} waits for {1} waves, but only {2} "
                  "arrive",
                  barrierId, getExpectedArrivals(barrier), barrier.arrivals));
}

} // namespace mlir::bfp::emulator
