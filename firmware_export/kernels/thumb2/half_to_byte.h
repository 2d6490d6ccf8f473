/* x / 2, rounded down and held within a signed byte. */
EML_INLINE int32_t eml_half_to_byte(int32_t x)
{
    int32_t byte;
    __asm__("ssat %0, #8, %1, asr #1" : "=r"(byte) : "r"(x));
    return byte;
}
