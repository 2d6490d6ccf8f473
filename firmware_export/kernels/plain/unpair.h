#include "load.h"
#include "put.h"
#include "pin.h"

/* From the FFT of n pairs of real samples to twice their bins 0 to n. z has room for n + 1 pairs. */
EML_STAGE void eml_unpair(int32_t *z, int n, const int16_t *sines, int bits)
{
    int32_t *bin = z;
    int32_t *mirror = &z[2 * n];
    int32_t half = ((int32_t)1 << bits) >> 1;
    mirror[0] = z[0];
    mirror[1] = z[1];
    EML_PIN(half);
    for (int k = 0; k <= (n >> 1); k++) {
        const int32_t cosine = EML_READ_LOW(sines[(n >> 1) - k]);
        const int32_t sine = EML_READ_LOW(sines[k]);
        const eml_complex a = eml_load(bin);
        const eml_complex b = eml_load(mirror);
        const eml_complex even = {a.re + b.re, a.im - b.im};
        const eml_complex odd = {a.im + b.im, b.re - a.re};
        const int32_t re = half + (odd.re * cosine) + (odd.im * sine);
        const int32_t im = (half + (odd.im * cosine)) - (odd.re * sine);
        eml_complex low = {even.re + (re >> bits), even.im + (im >> bits)};
        EML_PIN(low.re);
        EML_PIN(low.im);
        mirror = eml_put(mirror, (2 * even.re) - low.re, low.im - (2 * even.im));
        mirror = &mirror[-4];
        bin = eml_put(bin, low.re, low.im);
    }
}
