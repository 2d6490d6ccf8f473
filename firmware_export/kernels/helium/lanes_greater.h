#include "lanes.h"

/* The greater of each pair of words. */
EML_LANES eml_lanes_t eml_lanes_greater(eml_lanes_t a, eml_lanes_t b)
{
    __asm__("vmax.s32 %q0, %q0, %q1" : "+w"(a) : "w"(b));
    return a;
}
