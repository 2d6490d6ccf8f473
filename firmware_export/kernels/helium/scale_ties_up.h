#include "lanes.h"

/* x * multiplier / 2^31, and that times 2^shift, for shifts below 0. Both are rounded half up. */
EML_LANES eml_lanes_t eml_scale_ties_up(eml_lanes_t x, eml_lanes_t multiplier, eml_lanes_t shift)
{
    eml_lanes_t y;
    __asm__("vqrdmulh.s32 %q0, %q1, %q2\n vrshl.s32 %q0, %q0, %q3" : "=&w"(y) : "w"(x), "w"(multiplier), "w"(shift));
    return y;
}
