/* x * multiplier / 2^(first + second). The first bits are rounded half up, and the second half away from zero. */
EML_STAGE int32_t eml_scale(int32_t x, int32_t multiplier, int32_t first, int32_t second)
{
    const int64_t product = (((int64_t)x * multiplier) + (((int64_t)1 << first) >> 1)) >> first;
    const int64_t half = ((int64_t)1 << second) >> 1;
    return (int32_t)((product < 0) ? -((half - product) >> second) : ((half + product) >> second));
}
