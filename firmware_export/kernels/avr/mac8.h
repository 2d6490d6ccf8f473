#if defined(EML_GNU) && defined(__AVR_HAVE_MUL__)
/* sum + weight * x, for a weight of 8 bits and an x of 16. */
EML_INLINE __attribute__((always_inline)) int32_t eml_mac8(int32_t sum, int32_t weight, int32_t x)
{
    int32_t total = sum;
    uint8_t zero;
    /* A signed multiplication leaves its sign in the carry, which sbc takes off the bytes above the product. */
    __asm__("clr %1\n\t"
            "muls %2, %B3\n\t"
            "sbc %D0, %1\n\t"
            "add %B0, r0\n\t"
            "adc %C0, r1\n\t"
            "adc %D0, %1\n\t"
            "mulsu %2, %A3\n\t"
            "sbc %C0, %1\n\t"
            "sbc %D0, %1\n\t"
            "add %A0, r0\n\t"
            "adc %B0, r1\n\t"
            "adc %C0, %1\n\t"
            "adc %D0, %1\n\t"
            "clr r1"
            : "+&r"(total), "=&r"(zero)
            : "a"((int8_t)weight), "a"((int16_t)x));
    return total;
}
#else
#include_next "mac8.h"
#endif
