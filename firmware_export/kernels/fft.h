/* A complex FFT in place, of n (re, im) pairs in bit-reversed order. sines[n / 2] is 2^bits.
 * Nothing is scaled down: that the sums fit was proved when the model was built. */
static void eml_fft(int32_t *z, int n, const int16_t *sines, int bits)
{
    for (int span = 1, stride = n; span < n; span *= 2, stride >>= 1) {
        for (int k = 0, angle = 0; k < span; k++, angle += stride) {
            const int past = angle - (n >> 1);
            const int32_t cosine = past > 0 ? -EML_READ(sines[past]) : EML_READ(sines[-past]);
            const int32_t sine = EML_READ(sines[past > 0 ? n - angle : angle]);
            for (int i = k; i < n; i += 2 * span) {
                int32_t *a = z + 2 * i, *b = a + 2 * span;
                const int32_t re = eml_shift(b[0] * cosine + b[1] * sine, bits);
                const int32_t im = eml_shift(b[1] * cosine - b[0] * sine, bits);
                b[0] = a[0] - re;
                b[1] = a[1] - im;
                a[0] += re;
                a[1] += im;
            }
        }
    }
}
