/* One Haar level: leaves each pair's sum at the front of x, and returns the sum of the pairs' distances. */
static int32_t eml_haar(int32_t *x, int pairs)
{
    const int32_t *from = x, *const end = x + pairs;
    int32_t band = 0;
    do {
        const int32_t a = from[0], b = from[1];
        from += 2;
        *x++ = a + b;
        band += eml_abs(a - b);
    } while (x != end);
    return band;
}
