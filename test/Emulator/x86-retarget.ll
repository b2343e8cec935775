; RUN: bfp-emulate %s --print | FileCheck %s \
; RUN:   --implicit-check-not=llvm.x86.avx --implicit-check-not=asm \
; RUN:   --implicit-check-not=-cpu --implicit-check-not=target-features \
; RUN:   --implicit-check-not=vector-width

target triple = "x86_64-unknown-linux-gnu"

; CHECK-LABEL: @calls_share_one_helper
; CHECK-COUNT-2: call <16 x i32> @emulated.avx10.vpdpbssd.512(
define <16 x i32> @calls_share_one_helper(<16 x i32> %sum, <64 x i8> %x) #0 {
  %once = call <16 x i32> @llvm.x86.avx10.vpdpbssd.512(<16 x i32> %sum, <64 x i8> %x, <64 x i8> %x)
  %twice = call <16 x i32> @llvm.x86.avx10.vpdpbssd.512(<16 x i32> %once, <64 x i8> %x, <64 x i8> %x)
  ret <16 x i32> %twice
}

; CHECK-LABEL: @barrier_is_the_identity
; CHECK-NEXT: ret <16 x float> %x
define <16 x float> @barrier_is_the_identity(<16 x float> %x) #0 {
  call void asm sideeffect "", "v,~{memory}"(<16 x float> %x)
  %y = call <16 x float> asm "", "=v,0"(<16 x float> %x)
  ret <16 x float> %y
}

; CHECK-LABEL: @results_follow_their_ties
; CHECK-NEXT: %[[FIRST:.*]] = insertvalue { i32, i32 } poison, i32 %y, 0
; CHECK-NEXT: insertvalue { i32, i32 } %[[FIRST]], i32 %x, 1
define { i32, i32 } @results_follow_their_ties(i32 %x, i32 %y) {
  %both = call { i32, i32 } asm "", "=r,=r,1,0"(i32 %x, i32 %y)
  ret { i32, i32 } %both
}

; CHECK-LABEL: @mxcsr_is_kept
; CHECK-NEXT: @llvm.x86.sse.stmxcsr
; CHECK-NEXT: @llvm.x86.sse.ldmxcsr
define void @mxcsr_is_kept(ptr %slot) {
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret void
}

; CHECK: Function Attrs: {{.*}}noinline
; CHECK-NEXT: define internal <16 x i32> @emulated.avx10.vpdpbssd.512(
; CHECK-NOT: define

attributes #0 = { "target-cpu"="diamondrapids" "tune-cpu"="generic" "target-features"="+avx10.2"
                  "min-legal-vector-width"="512" "prefer-vector-width"="512" }
