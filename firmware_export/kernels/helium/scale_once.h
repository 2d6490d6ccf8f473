#include "lanes.h"

/* x * multiplier * 2^(shift - 31), rounded half away from zero, for shifts below 0. */
EML_LANES eml_lanes_t eml_scale_once(eml_lanes_t x, eml_lanes_t multiplier, eml_lanes_t shift)
{
    eml_lanes_t y;
    __asm__("vabs.s32 %q0, %q1\n vqdmulh.s32 %q0, %q0, %q2\n vrshl.s32 %q0, %q0, %q3\n"
            "vpt.s32 lt, %q1, zr\n vnegt.s32 %q0, %q0"
            : "=&w"(y) : "w"(x), "w"(multiplier), "w"(shift) : EML_PREDICATE);
    return y;
}
