/* x / 2^bits, rounded half up. */
EML_INLINE int32_t eml_shift(int32_t x, int32_t bits)
{
    return (x + (((int32_t)1 << bits) >> 1)) >> bits;
}
