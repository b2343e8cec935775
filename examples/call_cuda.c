// Calls a compiled layer on an NVIDIA GPU.
//
//   bfp-compile gpu_layer.mlir --target=sm_120a,sm_121a --emit=library -o
//   liblayer.so cc call_cuda.c -I$CUDA_HOME/include -L. -llayer -lcuda -o
//   call_cuda

#include "gpu_layer_data.h"

#include <cuda.h>

static void check(CUresult status) {
  const char *text = "unknown error";
  if (status != CUDA_SUCCESS) {
    cuGetErrorString(status, &text);
    exitOn(text);
  }
}

static void *upload(const void *data, size_t bytes) {
  CUdeviceptr address;
  check(cuMemAlloc(&address, bytes));
  check(cuMemcpyHtoD(address, data, bytes));
  return (void *)address; // NOLINT(performance-no-int-to-ptr)
}

int main(void) {
  CUcontext context = NULL;
  CUstream stream;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
  check(cuStreamCreate(&stream, CU_STREAM_DEFAULT));

  fillInputs();
  void *buffers[] = {upload(x, sizeof x), upload(codes, sizeof codes),
                     upload(scales, sizeof scales), upload(y, sizeof y)};
  // The first call loads the kernels. Later ones only queue work.
  for (int call = 0; call < 2; ++call)
    exitOn(layer(buffers[0], Rows, buffers[1], buffers[2], buffers[3], stream));
  check(cuStreamSynchronize(stream));
  check(cuMemcpyDtoH(y, (CUdeviceptr)buffers[3], sizeof y));
  printResult();

  for (int i = 0; i < 4; ++i)
    check(cuMemFree((CUdeviceptr)buffers[i]));
  return 0;
}
