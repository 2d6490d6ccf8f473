/* x, held within an unsigned number of so many bits. */
#define EML_SATURATE_AT_ZERO(x, bits) \
    __extension__({ int32_t eml_held; __asm__("usat %0, %1, %2" : "=r"(eml_held) : "I"(bits), "r"(x)); eml_held; })
