#include "lanes.h"

/* Sets `count` bytes to a value. There is at least one. */
EML_LANES void eml_fill(int8_t *to, int32_t value, int count)
{
    eml_lanes_t lanes;
    __asm__("vdup.8 %q0, %1" : "=w"(lanes) : "r"(value));
    __asm__ volatile("dlstp.8 lr, %2\n 1: vstrb.8 %q1, [%0], #16\n letp lr, 1b"
                     : "+r"(to) : "w"(lanes), "r"(count) : "lr", "memory");
}
