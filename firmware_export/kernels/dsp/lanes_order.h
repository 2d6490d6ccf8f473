/* Each word is two lanes of 16 bits. Puts each lane's lesser in ordered[0] and its greater in ordered[1], and adds
 * their distance to the lane's band. */
EML_INLINE void eml_lanes_order(int32_t a, int32_t b, int32_t *ordered, int32_t *bands)
{
    int32_t lesser;
    int32_t greater;
    __asm__("ssub16 %0, %2, %3\n\tsel %0, %3, %2\n\tsel %1, %2, %3"
            : "=&r"(lesser), "=r"(greater) : "r"(a), "r"(b) : "cc");
    uint32_t distances;
    __asm__("usub16 %0, %1, %2" : "=r"(distances) : "r"(greater), "r"(lesser) : "cc");
    ordered[0] = lesser;
    ordered[1] = greater;
    bands[0] += (int32_t)(distances & 0xffffU);
    bands[1] += (int32_t)(distances >> 16);
}
