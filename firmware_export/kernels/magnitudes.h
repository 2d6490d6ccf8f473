/* From the FFT of n pairs of real samples to twice the magnitude of bin k, in z[2k], for k from 1 to n. */
static void eml_magnitudes(int32_t *z, int n, const int16_t *sines, int bits)
{
    for (int k = 0; k <= n >> 1; k++) {
        const int32_t *a = z + 2 * k, *b = k ? z + 2 * (n - k) : z;
        const int32_t cosine = EML_READ(sines[(n >> 1) - k]), sine = EML_READ(sines[k]);
        const int32_t even_re = a[0] + b[0], even_im = a[1] - b[1], odd_re = a[1] + b[1], odd_im = b[0] - a[0];
        const int32_t re = eml_shift(odd_re * cosine + odd_im * sine, bits);
        const int32_t im = eml_shift(odd_im * cosine - odd_re * sine, bits);
        z[2 * (n - k)] = eml_magnitude(even_re - re, even_im - im);
        z[2 * k] = eml_magnitude(even_re + re, even_im + im);
    }
}
