/* x, held within a signed number of so many bits. */
#if defined(EML_DSP)
#define EML_SATURATE(x, bits) \
    __extension__({ int32_t eml_held; __asm__("ssat %0, %1, %2" : "=r"(eml_held) : "I"(bits), "r"(x)); eml_held; })
#else
#define EML_SATURATE(x, bits) eml_min(eml_max((x), -((int32_t)1 << ((bits) - 1))), ((int32_t)1 << ((bits) - 1)) - 1)
#endif
