#include "complex.h"

/* Reads a complex number. */
EML_INLINE eml_complex eml_load(const int32_t *at)
{
    eml_complex z;
    __asm__ volatile("ldrd %0, %1, [%2]" : "=r"(z.re), "=r"(z.im) : "r"(at) : "memory");
    return z;
}
