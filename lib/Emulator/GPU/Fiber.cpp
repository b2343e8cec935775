#include "Emulator/GPU/Fiber.h"

#include <boost/context/protected_fixedsize_stack.hpp>

namespace mlir::bfp::emulator {

using StackAllocator = boost::context::protected_fixedsize_stack;

Fiber::Fiber(size_t stackBytes, std::function<void()> body)
    : body(std::move(body)), stack(StackAllocator(stackBytes).allocate()),
      inside(std::allocator_arg,
             boost::context::preallocated(stack.sp, stack.size, stack),
             StackAllocator(),
             [this](boost::context::fiber &&caller) -> boost::context::fiber {
               outside = std::move(caller);
               while (true) {
                 this->body();
                 suspend();
               }
             }),
      outside() {}

Fiber::~Fiber() { StackAllocator().deallocate(stack); }

bool Fiber::isOnStack(uint64_t address, size_t bytes) const {
  return isWithin(address, bytes,
                  reinterpret_cast<uintptr_t>(stack.sp) - stack.size,
                  stack.size);
}

} // namespace mlir::bfp::emulator
