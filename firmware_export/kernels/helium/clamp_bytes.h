#include "lanes.h"

/* Each byte, held from lo to hi. */
EML_LANES eml_lanes_t eml_clamp_bytes(eml_lanes_t x, int32_t lo, int32_t hi)
{
    eml_lanes_t least;
    eml_lanes_t most;
    __asm__("vdup.8 %q0, %1" : "=w"(least) : "r"(lo));
    __asm__("vmax.s8 %q0, %q0, %q1" : "+w"(x) : "w"(least));
    __asm__("vdup.8 %q0, %1" : "=w"(most) : "r"(hi));
    __asm__("vmin.s8 %q0, %q0, %q1" : "+w"(x) : "w"(most));
    return x;
}
