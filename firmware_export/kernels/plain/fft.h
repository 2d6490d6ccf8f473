#include "butterfly.h"
#include "put.h"
#include "pin.h"

/* A complex FFT in place, of n (re, im) pairs in bit-reversed order. sines[n / 2] is 2^bits.
 * Nothing is scaled down: that the sums fit was proved when the model was built. */
EML_STAGE void eml_fft(int32_t *z, int n, const int16_t *sines, int bits)
{
    int32_t *const end = &z[2 * n];
    int32_t half = ((int32_t)1 << bits) >> 1;
    int32_t *p = z;
    if (n == 2) {
        int32_t *second = &z[2];
        eml_butterfly(&p, &second, 1, 0, 0, 0);
    } else {
        /* The first two rounds turn by right angles only, which takes no multiplying. */
        while (p != end) {
            const eml_complex a = {p[0], p[1]};
            const eml_complex b = {p[2], p[3]};
            const eml_complex c = {p[4], p[5]};
            const eml_complex d = {p[6], p[7]};
            const eml_complex a_plus_b = {a.re + b.re, a.im + b.im};
            const eml_complex a_less_b = {a.re - b.re, a.im - b.im};
            const eml_complex c_plus_d = {c.re + d.re, c.im + d.im};
            const eml_complex c_less_d = {c.re - d.re, c.im - d.im};
            p = eml_put(p, a_plus_b.re + c_plus_d.re, a_plus_b.im + c_plus_d.im);
            p = eml_put(p, a_less_b.re + c_less_d.im, a_less_b.im - c_less_d.re);
            p = eml_put(p, a_plus_b.re - c_plus_d.re, a_plus_b.im - c_plus_d.im);
            p = eml_put(p, a_less_b.re - c_less_d.im, a_less_b.im + c_less_d.re);
        }
    }
    /* Then butterflies a right angle apart share one cosine and sine. */
    EML_PIN(half);
    int stride = n >> 2;
    for (int span = 4; span < n; span *= 2) {
        int32_t *d = z;
        do {
            int32_t *a = d;
            int32_t *b = &a[span];
            int32_t *c = &b[span];
            const int16_t *rising = &sines[stride];
            const int16_t *falling = &sines[(n >> 1) - stride];
            d = &c[span];
            eml_butterfly(&a, &c, 1, 0, 0, 0);
            eml_butterfly(&b, &d, 0, 1, 0, 0);
            do {
                const int32_t cosine = EML_READ_LOW(*falling);
                const int32_t sine = EML_READ_LOW(*rising);
                eml_butterfly(&a, &c, cosine, sine, half, bits);
                eml_butterfly(&b, &d, -sine, cosine, half, bits);
                EML_PIN(stride);
                rising = &rising[stride];
                falling = &falling[-stride];
            } while (falling != sines);
        } while (d != end);
        stride >>= 1;
    }
}
