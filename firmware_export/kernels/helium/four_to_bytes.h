#include "lanes.h"

/* Each of 4 words plus `zero`, saturated, in the word's low byte. */
EML_LANES eml_lanes_t eml_four_to_bytes(eml_lanes_t x, int32_t zero)
{
    __asm__("vqmovnb.s32 %q0, %q0\n vqadd.s16 %q0, %q0, %1\n vqmovnb.s16 %q0, %q0" : "+w"(x) : "r"(zero));
    return x;
}
