#include "min.h"
#include "max.h"

/* x, held within a signed number of so many bits. */
#define EML_SATURATE(x, bits) eml_min(eml_max((x), -((int32_t)1 << ((bits) - 1))), ((int32_t)1 << ((bits) - 1)) - 1)
