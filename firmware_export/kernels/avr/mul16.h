/* The product of two numbers that were proved to fit 16 bits. An AVR is far faster if it knows that. */
EML_INLINE int32_t eml_mul16(int32_t a, int32_t b)
{
    return (int32_t)(int16_t)a * (int16_t)b;
}
