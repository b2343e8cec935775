// Calls a compiled layer from C. The program needs neither LLVM nor bfp.
//
//   bfp-compile examples/layer.mlir --emit=library -o layer.so
//   cc -include layer.h examples/call_library.c ./layer.so -o call_library

#include <stdint.h>
#include <stdio.h>

// As in the generated layer.h, so that this file also compiles by itself.
const char *layer(const float *x, int64_t rows, const uint8_t *codes,
                  const uint8_t *scales, float *y);

enum { Rows = 2, Outputs = 1536, Inputs = 384, Block = 32 };

static float x[Rows][Inputs], y[Rows][Outputs];
static uint8_t codes[Outputs][Inputs / 2], scales[Outputs][Inputs / Block];

int main(void) {
  for (int m = 0; m < Rows; ++m)
    for (int k = 0; k < Inputs; ++k)
      x[m][k] = (float)(m + 1);

  // Each row of weights is 0.5, 1, 0.5, 1, .. times a scale of 1, 2 or 4.
  for (int n = 0; n < Outputs; ++n) {
    for (int byte = 0; byte < Inputs / 2; ++byte)
      codes[n][byte] = 0x21;
    for (int block = 0; block < Inputs / Block; ++block)
      scales[n][block] = 127 + n % 3;
  }

  const char *error = layer(*x, Rows, *codes, *scales, *y);
  if (error) {
    fprintf(stderr, "%s\n", error);
    return 1;
  }
  for (int m = 0; m < Rows; ++m)
    printf("row %d: %g %g %g\n", m, y[m][0], y[m][1], y[m][2]);

  // Bad sizes give a message, and leave the result alone.
  printf("refused: %s\n", layer(*x, -1, *codes, *scales, *y));
  return 0;
}
