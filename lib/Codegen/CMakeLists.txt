bfp_add_library(BfpCodegenCommon
  Common/BlockQuantizer.cpp
  Common/Emitter.cpp
  Common/Epilogue.cpp
  Common/TensorView.cpp
  Common/Val.cpp
  Common/VectorCodec.cpp
  LINK BfpDialect BfpTarget)

bfp_add_library(BfpCodegenCPU
  CPU/Cpu.cpp
  CPU/Dequantize.cpp
  CPU/ExactProduct.cpp
  CPU/InstructionSet.cpp
  CPU/Matmul.cpp
  CPU/Microkernel.cpp
  CPU/PackLhs.cpp
  CPU/PackPanel.cpp
  CPU/PanelDecoder.cpp
  CPU/Quantize.cpp
  CPU/Scheme.cpp
  LINK BfpCodegenCommon)

bfp_add_library(BfpCodegenX86 X86/X86InstructionSet.cpp LINK BfpCodegenCPU)
