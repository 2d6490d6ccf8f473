/* Each word is two lanes of 16 bits. Gives the greater of each lane. */
EML_INLINE int32_t eml_lanes_max(int32_t a, int32_t b)
{
    int32_t greater = a;
    int32_t difference;
    __asm__("ssub16 %1, %0, %2\n\tsel %0, %0, %2" : "+r"(greater), "=&r"(difference) : "r"(b) : "cc");
    return greater;
}
