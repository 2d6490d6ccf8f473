#include "abs.h"
#include "max.h"
#include "shift.h"

/* The length of (re, im), within 3%. */
EML_INLINE int32_t eml_magnitude(int32_t re, int32_t im)
{
    const int32_t a = eml_abs(re);
    const int32_t b = eml_abs(im);
    const int32_t larger = eml_max(a, b);
    return eml_max(larger, eml_shift((3 * larger) + (4 * (a + b)), 3));
}
