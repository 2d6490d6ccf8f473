/* The product of two numbers that were proved to fit 16 bits. */
EML_INLINE int32_t eml_mul16(int32_t a, int32_t b)
{
    return a * b;
}
