/* sum + the products of each half of one word with the other half of another. */
EML_INLINE int32_t eml_smladx(int32_t sum, int32_t a, int32_t b)
{
    int32_t total = sum;
    __asm__ volatile("smladx %0, %1, %2, %0" : "+r"(total) : "r"(a), "r"(b));
    return total;
}
