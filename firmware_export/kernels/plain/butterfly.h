#include "load.h"
#include "put.h"
#include "pin.h"

/* (a, b) becomes (a + t, a - t), where t is b turned by an angle; then both move on. half is 2^(bits - 1). */
EML_INLINE void eml_butterfly(int32_t **a, int32_t **b, int32_t cosine, int32_t sine, int32_t half, int bits)
{
    const eml_complex y = eml_load(*b);
    int32_t re = half + (y.re * cosine) + (y.im * sine);
    int32_t im = (half + (y.im * cosine)) - (y.re * sine);
    const eml_complex x = eml_load(*a);
    re = x.re + (re >> bits);
    im = x.im + (im >> bits);
    EML_PIN(re);
    EML_PIN(im);
    *a = eml_put(*a, re, im);
    *b = eml_put(*b, (2 * x.re) - re, (2 * x.im) - im);
}
