/* sum + three inputs times their taps. `outer` has the first and last input, and `middle` the other in its lower half.
 * The middle tap is the lower half of `taps`, or with `upper` at 1 its upper half. */
EML_INLINE int32_t eml_three_taps(int32_t sum, int32_t outer, int32_t outer_taps, int32_t middle, int32_t taps, int upper)
{
    int32_t total;
    __asm__ volatile("smlad %0, %1, %2, %3" : "=r"(total) : "r"(outer), "r"(outer_taps), "r"(sum));
    if (upper != 0) {
        __asm__ volatile("smlabt %0, %1, %2, %0" : "+r"(total) : "r"(middle), "r"(taps));
    } else {
        __asm__ volatile("smlabb %0, %1, %2, %0" : "+r"(total) : "r"(middle), "r"(taps));
    }
    return total;
}
