/* Stores a complex number, and returns where the next one lies. */
EML_INLINE int32_t *eml_put(int32_t *at, int32_t re, int32_t im)
{
    int32_t *next = at;
    __asm__ volatile("strd %1, %2, [%0], #8" : "+&r"(next) : "r"(re), "r"(im) : "memory");
    return next;
}
