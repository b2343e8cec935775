; Each kernel has its own shared memory: together the two arrays would not fit.
; RUN: bfp-emulate %s --entry=columns --grid=2,3 --workgroup=32,2 | FileCheck %s
; RUN: bfp-emulate %s --entry=other

; Twelve warps each put 32 words into one bank.
; CHECK:      executions conflicts loops  instruction
; CHECK-NEXT:         12       372     0  store i32 %y, ptr addrspace(3) %at
; CHECK-NEXT:         12         0     0  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
; CHECK-NOT:  {{.}}

@tile = internal addrspace(3) global [512 x [32 x i32]] undef
@spare = internal addrspace(3) global [65536 x i8] undef

define ptx_kernel void @columns() {
  %x = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %y = call i32 @llvm.nvvm.read.ptx.sreg.tid.y()
  %at = getelementptr [32 x i32], ptr addrspace(3) @tile, i32 %x, i32 %y
  store i32 %y, ptr addrspace(3) %at
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  ret void
}

define ptx_kernel void @other() {
  store i8 0, ptr addrspace(3) @spare
  ret void
}
