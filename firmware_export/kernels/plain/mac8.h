/* sum + weight * x, for a weight of 8 bits and an x of 16. */
EML_INLINE int32_t eml_mac8(int32_t sum, int32_t weight, int32_t x)
{
    return sum + (weight * x);
}
