/* Uploads bytes from files and host memory at the speed of the GPU's link. */
#pragma once

#include "cuda/toolkit/device.h"

/* Copies the pieces of `source` to `base` on GPU `ordinal`, and has finished when it returns. The bytes near a piece
 * are overwritten with zeros. It does not wait for other work on the GPU. */
rankrun_status upload_pieces(char *base, int ordinal, const contents *source);
