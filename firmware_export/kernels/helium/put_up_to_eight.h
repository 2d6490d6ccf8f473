#include "lanes.h"

/* Stores the low bytes of the first `count` of 8 halfwords. */
EML_LANES void eml_put_up_to_eight(int8_t *to, eml_lanes_t lanes, int count)
{
    if (__builtin_constant_p(count) && (count >= 8)) {
        __asm__ volatile("vstrb.16 %q0, [%1]" : : "w"(lanes), "l"(to) : "memory");
    } else {
        __asm__ volatile("vctp.16 %2\n vpst\n vstrbt.16 %q0, [%1]"
                         : : "w"(lanes), "l"(to), "r"(count) : "memory", EML_PREDICATE);
    }
}
