#include "lanes.h"

/* The words of `even` and `odd` in turn, each plus `zero`, saturated, in the low bytes of 8 halfwords. */
EML_LANES eml_lanes_t eml_eight_to_bytes(eml_lanes_t even, eml_lanes_t odd, int32_t zero)
{
    __asm__("vqmovnb.s32 %q0, %q0\n vqmovnt.s32 %q0, %q1\n vqadd.s16 %q0, %q0, %2\n vqmovnb.s16 %q0, %q0"
            : "+&w"(even) : "w"(odd), "r"(zero));
    return even;
}
