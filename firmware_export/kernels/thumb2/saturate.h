/* x, held within a signed number of so many bits. */
#define EML_SATURATE(x, bits) \
    __extension__({ int32_t eml_held; __asm__("ssat %0, %1, %2" : "=r"(eml_held) : "I"(bits), "r"(x)); eml_held; })
