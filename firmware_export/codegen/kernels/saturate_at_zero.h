/* x, held within an unsigned number of so many bits. */
#if defined(EML_DSP)
#define EML_SATURATE_AT_ZERO(x, bits) \
    __extension__({ int32_t eml_held; __asm__("usat %0, %1, %2" : "=r"(eml_held) : "I"(bits), "r"(x)); eml_held; })
#else
#define EML_SATURATE_AT_ZERO(x, bits) eml_min(eml_max((x), 0), ((int32_t)1 << (bits)) - 1)
#endif
