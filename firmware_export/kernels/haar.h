/* One Haar level: leaves each pair's sum at the front of x, and returns the sum of the pairs' distances. */
static int32_t eml_haar(int32_t *x, int pairs)
{
    int32_t band = 0;
    for (int i = 0; i < pairs; i++) {
        const int32_t a = x[2 * i], b = x[2 * i + 1];
        band += eml_abs(a - b);
        x[i] = a + b;
    }
    return band;
}
