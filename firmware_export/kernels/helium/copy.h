#include "lanes.h"

/* Copies bytes between places that do not overlap. There is at least one. */
EML_LANES void eml_copy(int8_t *to, const int8_t *from, int count)
{
    eml_lanes_t lanes;
    if (__builtin_constant_p(count) && (count <= 16)) {
        __asm__ volatile("vctp.8 %3\n vpstt\n vldrbt.u8 %q0, [%2]\n vstrbt.8 %q0, [%1]"
                         : "=&w"(lanes) : "r"(to), "r"(from), "r"(count) : "memory", EML_PREDICATE);
    } else {
        __asm__ volatile("dlstp.8 lr, %3\n 1: vldrb.u8 %q0, [%2], #16\n vstrb.8 %q0, [%1], #16\n letp lr, 1b"
                         : "=&w"(lanes), "+r"(to), "+r"(from) : "r"(count) : "lr", "memory");
    }
}
