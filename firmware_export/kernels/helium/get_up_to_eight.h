#include "lanes.h"

/* The first `count` of 8 bytes, widened to halfwords. No other byte is read. */
EML_LANES eml_lanes_t eml_get_up_to_eight(const void *from, int count)
{
    eml_lanes_t lanes;
    if (__builtin_constant_p(count) && (count >= 8)) {
        __asm__ volatile("vldrb.s16 %q0, [%1]" : "=w"(lanes) : "l"(from) : "memory");
    } else {
        __asm__ volatile("vctp.16 %2\n vpst\n vldrbt.s16 %q0, [%1]"
                         : "=w"(lanes) : "l"(from), "r"(count) : "memory", EML_PREDICATE);
    }
    return lanes;
}
