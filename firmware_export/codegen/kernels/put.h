/* Stores a complex number, and returns where the next one lies. */
static inline int32_t *eml_put(int32_t *at, int32_t re, int32_t im)
{
#if defined(EML_DSP)
    __asm__ volatile("strd %1, %2, [%0], #8" : "+&r"(at) : "r"(re), "r"(im) : "memory");
    return at;
#else
    at[0] = re;
    at[1] = im;
    return at + 2;
#endif
}
