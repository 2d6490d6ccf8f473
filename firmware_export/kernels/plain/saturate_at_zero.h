#include "min.h"
#include "max.h"

/* x, held within an unsigned number of so many bits. */
#define EML_SATURATE_AT_ZERO(x, bits) eml_min(eml_max((x), 0), ((int32_t)1 << (bits)) - 1)
