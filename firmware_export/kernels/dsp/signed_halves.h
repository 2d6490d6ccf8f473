/* Bytes 0 and 2 of a word, or with `odd` at 1 bytes 1 and 3, as its two halves. They are signed. */
EML_INLINE int32_t eml_signed_halves(int32_t four, int odd)
{
    int32_t two;
    if (odd != 0) {
        __asm__("sxtb16 %0, %1, ror #8" : "=r"(two) : "r"(four));
    } else {
        __asm__("sxtb16 %0, %1" : "=r"(two) : "r"(four));
    }
    return two;
}
