/* 256 log2(x) for x >= 1: the top bit's place, and a parabola through the next eight bits. */
static int32_t eml_log2(int32_t x)
{
    uint32_t top = (uint32_t)x;
    int32_t exponent = 31;
    for (int bits = 16; bits != 0; bits >>= 1) {
        if (top >> (32 - bits) == 0) {
            top <<= bits;
            exponent -= bits;
        }
    }
    const int32_t fraction = (int32_t)(top >> 23) - 256;
    return 256 * exponent + fraction + eml_shift(fraction * (256 - fraction) * 89, 16);
}
