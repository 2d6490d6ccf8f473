#if defined(EML_DSP)
/* sum + the products of two words' lower halves and of their upper halves. */
static inline int32_t eml_smlad(int32_t sum, int32_t a, int32_t b)
{
    __asm__("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}
#endif
