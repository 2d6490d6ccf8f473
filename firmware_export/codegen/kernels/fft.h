/* A complex FFT in place, of n (re, im) pairs in bit-reversed order. sines[n / 2] is 2^bits.
 * Nothing is scaled down: that the sums fit was proved when the model was built. */
EML_STAGE void eml_fft(int32_t *z, int n, const int16_t *sines, int bits)
{
    int32_t *const end = z + 2 * n, half = (int32_t)1 << bits >> 1;
    if (n == 2) {
        int32_t *b = z + 2;
        eml_butterfly(&z, &b, 1, 0, 0, 0);
        return;
    }
    /* The first two rounds turn by right angles only, which takes no multiplying. */
    for (int32_t *p = z; p != end;) {
        const eml_complex a = {p[0], p[1]}, b = {p[2], p[3]}, c = {p[4], p[5]}, d = {p[6], p[7]};
        const eml_complex ab = {a.re + b.re, a.im + b.im}, a_b = {a.re - b.re, a.im - b.im};
        const eml_complex cd = {c.re + d.re, c.im + d.im}, c_d = {c.re - d.re, c.im - d.im};
        p = eml_put(p, ab.re + cd.re, ab.im + cd.im);
        p = eml_put(p, a_b.re + c_d.im, a_b.im - c_d.re);
        p = eml_put(p, ab.re - cd.re, ab.im - cd.im);
        p = eml_put(p, a_b.re - c_d.im, a_b.im + c_d.re);
    }
    /* Then butterflies a right angle apart share one cosine and sine. */
    EML_PIN(half);
    for (int span = 4, stride = n >> 2; span < n; span *= 2, stride >>= 1) {
        int32_t *d = z;
        do {
            int32_t *a = d, *b = a + span, *c = b + span;
            const int16_t *rising = sines + stride, *falling = sines + (n >> 1) - stride;
            d = c + span;
            eml_butterfly(&a, &c, 1, 0, 0, 0);
            eml_butterfly(&b, &d, 0, 1, 0, 0);
            do {
                const int32_t cosine = EML_READ_LOW(*falling), sine = EML_READ_LOW(*rising);
                eml_butterfly(&a, &c, cosine, sine, half, bits);
                eml_butterfly(&b, &d, -sine, cosine, half, bits);
                EML_PIN(stride);
                rising += stride;
                falling -= stride;
            } while (falling != sines);
        } while (d != end);
    }
}
