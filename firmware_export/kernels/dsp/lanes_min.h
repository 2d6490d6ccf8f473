/* Each word is two lanes of 16 bits. Gives the lesser of each lane. */
EML_INLINE int32_t eml_lanes_min(int32_t a, int32_t b)
{
    int32_t lesser = a;
    int32_t difference;
    __asm__("ssub16 %1, %0, %2\n\tsel %0, %2, %0" : "+r"(lesser), "=&r"(difference) : "r"(b) : "cc");
    return lesser;
}
