/* sum + the products of two words' lower halves and of their upper halves. */
EML_INLINE int32_t eml_smlad(int32_t sum, int32_t a, int32_t b)
{
    int32_t total = sum;
    __asm__("smlad %0, %1, %2, %0" : "+r"(total) : "r"(a), "r"(b));
    return total;
}
