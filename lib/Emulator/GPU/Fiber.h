// A stack on which a function runs until it chooses to suspend. One fiber
// serves the same thread of every workgroup in turn.

#ifndef BFP_EMULATOR_GPU_FIBER_H
#define BFP_EMULATOR_GPU_FIBER_H

#include <boost/context/fiber.hpp>

#include <functional>

namespace mlir::bfp::emulator {

class Fiber {
public:
  /// `body` starts at the first `resume`, and again whenever it has returned.
  Fiber(size_t stackBytes, std::function<void()> body);
  Fiber(const Fiber &) = delete;
  Fiber &operator=(const Fiber &) = delete;
  /// Drops the stack without unwinding it, which compiled kernels cannot do.
  ~Fiber();

  void resume() { inside = std::move(inside).resume(); }
  void suspend() { outside = std::move(outside).resume(); }

  bool isOnStack(uint64_t address, size_t bytes) const;

private:
  std::function<void()> body;
  boost::context::stack_context stack;
  // In unions so that their destructors, which unwind, never run.
  union {
    boost::context::fiber inside;
  };
  union {
    boost::context::fiber outside;
  };
};

/// Whether `bytes` at `address` lie within `size` bytes at `start`.
inline bool isWithin(uint64_t address, uint64_t bytes, uint64_t start,
                     uint64_t size) {
  return bytes <= size && address - start <= size - bytes;
}

} // namespace mlir::bfp::emulator

#endif // BFP_EMULATOR_GPU_FIBER_H
