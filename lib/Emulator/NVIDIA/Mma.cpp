// mma.sync of shape m16n8, with and without block scales (PTX 9.7.14.3 and
// 9.7.14.5). Four lanes, a quad, hold one row of A or one column of B between
// them; each register is the next 32 bits of it for that lane.

#include "Emulator/GPU/MatrixProduct.h"
#include "Emulator/GPU/Numbers.h"
#include "Emulator/GPU/Wave.h"
#include "Emulator/NVIDIA/Nvidia.h"

#include <cmath>

using namespace llvm;

namespace mlir::bfp::emulator::nvidia {
namespace {

/// How an element sits in its share of a register.
struct Element {
  Element(StringRef name, unsigned containerBits)
      : type(&getNumberType(name)), containerBits(containerBits) {
    // A byte holds FP4 in bits 2 to 5, and the device reads it as E2M3.
    if (name == "e2m1" && containerBits == 8)
      type = &getNumberType("e2m3");
  }

  /// Decodes the elements of a register into `values`.
  void decode(Thread &lane, unsigned operand, double *values) const {
    uint32_t word = lane.get(operand);
    for (unsigned shift = 0; shift < 32; shift += containerBits) {
      uint32_t code = word >> shift & maskTrailingOnes<uint32_t>(containerBits);
      if (containerBits == 32) // TF32 ignores the low bits of an f32.
        code >>= containerBits - type->bits;
      else if (code >> type->bits)
        lane.fail("padding bits of the {0}-bit element {1:x} must be zero",
                  type->bits, code);
      *values++ = type->decode(code);
    }
  }

  const NumberType *type;
  unsigned containerBits;
};

/// The word that holds the scales, and the two selectors that follow it.
struct ScaleOperand {
  ScaleOperand(Wave &wave, unsigned operand, unsigned blockCount,
               unsigned threadCount)
      : operand(operand), byte(wave.lanes[0].get(operand + 1)),
        thread(wave.lanes[0].get(operand + 2)) {
    if (byte >= 4 || byte % blockCount)
      wave.lanes[0].fail("byte selector {0} must be a multiple of {1} below 4",
                         byte, blockCount);
    if (thread >= threadCount)
      wave.lanes[0].fail("thread selector {0} must be below {1}", thread,
                         threadCount);
    for (Thread &lane : wave.lanes)
      if (lane.get(operand + 1) != byte || lane.get(operand + 2) != thread)
        lane.fail("scale selectors ({0}, {1}) must be the same in every lane, "
                  "but lane 0 has ({2}, {3})",
                  lane.get(operand + 1), lane.get(operand + 2), byte, thread);
  }

  unsigned operand, byte, thread;
};

/// Operands: the registers of A, of B and of C, then any scales of A and of B.
struct Mma {
  Mma(StringRef depthDigits, StringRef aName, StringRef bName,
      unsigned containerBits)
      : depth(toNumber(depthDigits)), a(aName, containerBits),
        b(bName, containerBits), perRegister(32 / containerBits),
        bRegisters(depth / (4 * perRegister)) {}

  void operator()(Wave &wave) const {
    MatrixProduct product(depth, accumulator);
    for (Thread &lane : wave.lanes) {
      unsigned quad = lane.lane / 4;
      for (unsigned r = 0; r < bRegisters; ++r) {
        unsigned k = (4 * r + lane.lane % 4) * perRegister;
        a.decode(lane, 2 * r, &product.a[quad][k]);
        a.decode(lane, 2 * r + 1, &product.a[quad + 8][k]);
        b.decode(lane, 2 * bRegisters + r, &product.b[quad][k]);
      }
    }
    if (scaleType)
      applyScales(wave, product);
    for (Thread &lane : wave.lanes)
      for (unsigned i = 0; i < 4; ++i)
        lane.setResult(product.accumulate(lane.get(3 * bRegisters + i),
                                          lane.lane / 4 + 8 * (i / 2),
                                          lane.lane % 4 * 2 + i % 2),
                       i);
  }

  void applyScales(Wave &wave, MatrixProduct &product) const {
    ScaleOperand aScales(wave, 10, blockCount, 2);
    ScaleOperand bScales(wave, 13, blockCount, 4);
    for (unsigned row = 0; row < 16; ++row)
      scale(wave.lanes[4 * (row % 8) + 2 * aScales.thread + row / 8], aScales,
            product.a[row]);
    for (unsigned column = 0; column < 8; ++column)
      scale(wave.lanes[4 * column + bScales.thread], bScales,
            product.b[column]);
  }

  void scale(Thread &lane, const ScaleOperand &scales, double *values) const {
    for (uint8_t code :
         lane.getBytes(scales.operand).slice(scales.byte, blockCount)) {
      double factor = scaleType->decode(code);
      if (std::signbit(factor))
        lane.fail("the top bit of the UE4M3 scale {0:x} must be zero", code);
      for (unsigned k = 0; k < depth / blockCount; ++k)
        *values++ *= factor;
    }
  }

  unsigned depth;
  Element a, b;
  unsigned perRegister, bRegisters;
  Accumulator accumulator = Accumulator::F32;
  const NumberType *scaleType = nullptr;
  /// The number of scales along k.
  unsigned blockCount = 0;
};

Model bindWide(Groups groups) {
  // The f16 form is named after its accumulators.
  StringRef type = groups[2] == "f32.f32" ? "f16" : groups[2];
  return Model(Lanes::Whole,
               Mma(groups[1], type, type, type == "tf32" ? 32 : 16));
}

Model bindInteger(Groups groups) {
  Mma mma(groups[1], groups[3], groups[5].empty() ? groups[3] : groups[5], 8);
  mma.accumulator =
      groups[2].empty() ? Accumulator::WrappingI32 : Accumulator::SaturatingI32;
  return Model(Lanes::Whole, mma);
}

Model bindNarrow(Groups groups) {
  return Model(Lanes::Whole, Mma(groups[1], groups[3], groups[4], 8));
}

Model bindBlockScaled(Groups groups) {
  bool isPacked = groups[1] == "64";
  Mma mma(groups[1], groups[4], groups[5], isPacked ? 4 : 8);
  mma.scaleType = &getNumberType(groups[6] == "ue4m3" ? "e4m3" : "ue8m0");
  mma.blockCount = groups[3].empty() ? mma.depth / 32 : toNumber(groups[3]);
  return Model(Lanes::Whole, mma);
}

constexpr ModelRow kModels[] = {
    {"mma.m16n8k(4|8|16).row.col.(bf16|tf32|f32.f32)", bindWide},
    {"mma.m16n8k(16|32).row.col(.satfinite)?.([su]8)(.([su]8))?", bindInteger},
    {"mma.m16n8k(16|32).row.col(.kind.f8f6f4)?.f32.(e.m.).(e.m.).f32",
     bindNarrow},
    {"mma.block.scale.m16n8k(32|64).row.col.mx[a-z0-9]+(.scale.([124])x)?"
     ".f32.(e.m.).(e.m.).f32.(ue8m0|ue4m3)",
     bindBlockScaled},
};

} // namespace

ModelTable getMmaModels() { return kModels; }

} // namespace mlir::bfp::emulator::nvidia
