#include "lanes.h"

/* Stores the low bytes of the first `count` of 4 words. */
EML_LANES void eml_put_up_to_four(int8_t *to, eml_lanes_t lanes, int count)
{
    if (__builtin_constant_p(count) && (count >= 4)) {
        __asm__ volatile("vstrb.32 %q0, [%1]" : : "w"(lanes), "l"(to) : "memory");
    } else {
        __asm__ volatile("vctp.32 %2\n vpst\n vstrbt.32 %q0, [%1]"
                         : : "w"(lanes), "l"(to), "r"(count) : "memory", EML_PREDICATE);
    }
}
