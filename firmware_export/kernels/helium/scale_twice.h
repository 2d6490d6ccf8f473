#include "lanes.h"

/* x * multiplier / 2^31, rounded half up, and that times 2^shift, rounded half away from zero. Shifts are below 0. */
EML_LANES eml_lanes_t eml_scale_twice(eml_lanes_t x, eml_lanes_t multiplier, eml_lanes_t shift)
{
    eml_lanes_t y;
    eml_lanes_t sign;
    __asm__("vqrdmulh.s32 %q0, %q1, %q2" : "=w"(y) : "w"(x), "w"(multiplier));
    __asm__("vshr.s32 %q1, %q0, #31\n vadd.i32 %q0, %q0, %q1\n vrshl.s32 %q0, %q0, %q2"
            : "+&w"(y), "=&w"(sign) : "w"(shift));
    return y;
}
