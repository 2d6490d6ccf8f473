#include "lanes.h"

/* The first `count` of 4 bytes, widened to words. No other byte is read. */
EML_LANES eml_lanes_t eml_get_up_to_four(const void *from, int count)
{
    eml_lanes_t lanes;
    if (__builtin_constant_p(count) && (count >= 4)) {
        __asm__ volatile("vldrb.s32 %q0, [%1]" : "=w"(lanes) : "l"(from) : "memory");
    } else {
        __asm__ volatile("vctp.32 %2\n vpst\n vldrbt.s32 %q0, [%1]"
                         : "=w"(lanes) : "l"(from), "r"(count) : "memory", EML_PREDICATE);
    }
    return lanes;
}
