/* band + |a - b|. */
EML_INLINE int32_t eml_add_distance(int32_t band, int32_t a, int32_t b)
{
    const int32_t difference = a - b;
    int32_t sign; /* 1 or -1: multiplying by it needs no condition */
    __asm__("orr %0, %2, %1, asr #31" : "=r"(sign) : "r"(difference), "r"(1));
    return band + (difference * sign);
}
