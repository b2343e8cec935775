// RUN: rm -rf %t && mkdir %t
// RUN: bfp-compile %s | FileCheck %s --check-prefix=LLVM
// RUN: bfp-opt %s --emit-bytecode | bfp-compile --emit=llvm | FileCheck %s --check-prefix=LLVM
// LLVM: define ptr @decode(ptr %0, ptr %1, ptr %2, i64 %3, ptr %4)

// RUN: bfp-compile %s --emit=binary --target=generic,triple=aarch64-linux-gnu -o %t/arm.o
// RUN: llvm-readelf --file-header %t/arm.o | FileCheck %s --check-prefix=OBJECT
// OBJECT: Machine: AArch64

// RUN: bfp-compile %s --emit=library -o %t/decode.so
// RUN: FileCheck %s --check-prefix=HEADER < %t/decode.h
// HEADER: const char *decode(
// HEADER-NEXT: const uint8_t *arg0_codes,
// HEADER-NEXT: const uint8_t *arg0_scales,
// HEADER-NEXT: const float *arg0_tensor_scale,
// HEADER-NEXT: int64_t arg0_size0,
// HEADER-NEXT: uint16_t *result0);
// HEADER: const char *decode_sizes(
func.func @decode(%q: !bfp.tensor<?, nvfp4>) -> tensor<?xbf16> {
  %x = bfp.dequantize %q : !bfp.tensor<?, nvfp4> to tensor<?xbf16>
  return %x : tensor<?xbf16>
}

// RUN: bfp-compile %examples/layer.mlir --target=avx512 --remarks -o /dev/null 2> %t/log
// CHECK: layer.mlir:{{.*}} remark: {{.*}}instruction=vpdpbusd
// RUN: not bfp-compile %examples/layer.mlir --require-native 2>> %t/log
// CHECK: layer.mlir:{{.*}} error: {{.*}}require-native forbids
// RUN: not bfp-compile %t/missing.mlir 2>> %t/log
// CHECK: error: '{{.*}}missing.mlir': No such file
// RUN: not bfp-compile %t 2>> %t/log
// CHECK: error: {{.*}}Is a directory
// RUN: not bfp-compile %s -o %t/missing/out.ll 2>> %t/log
// CHECK: error: '{{.*}}out.ll': No such file
// RUN: not bfp-compile %s --emit=library 2>> %t/log
// CHECK: error: --emit=library needs a path: give -o
// RUN: not env CC=no-such-cc bfp-compile %s --emit=library -o %t/x.so 2>> %t/log
// CHECK: error: cannot find no-such-cc; install it, or set CC
// RUN: echo 'func.func @a.b() { return }' | not bfp-compile --emit=library -o %t/x.so 2>> %t/log
// CHECK: error: the public function 'a.b' needs a name that is a C identifier
// RUN: FileCheck %s < %t/log
