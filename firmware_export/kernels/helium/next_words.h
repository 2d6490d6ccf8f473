#include "lanes.h"

/* The 4 words at a pointer, which moves past them. */
#define EML_NEXT_WORDS(pointer) __extension__({ \
    eml_lanes_t eml_words; \
    __asm__ volatile("vldrw.u32 %q0, [%1], #16" : "=w"(eml_words), "+r"(pointer) : : "memory"); \
    eml_words; })
