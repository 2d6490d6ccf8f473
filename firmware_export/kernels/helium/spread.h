#include "lanes.h"

/* x in each of 4 words. */
EML_LANES eml_lanes_t eml_spread(int32_t x)
{
    eml_lanes_t lanes;
    __asm__("vdup.32 %q0, %1" : "=w"(lanes) : "r"(x));
    return lanes;
}
