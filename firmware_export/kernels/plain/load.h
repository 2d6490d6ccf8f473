#include "complex.h"

/* Reads a complex number. */
EML_INLINE eml_complex eml_load(const int32_t *at)
{
    eml_complex z;
    z.re = at[0];
    z.im = at[1];
    return z;
}
