#include "lanes.h"

/* Adds the products of 8 channels' inputs and weights to the sums of the even and the odd channels.
 * The inputs lie `offset` bytes on, which is a constant below 128. The pointer `weights` moves past its 8 bytes. */
#define EML_ADD_TAP(even, odd, inputs, offset, weights) do { \
    eml_lanes_t eml_x; \
    eml_lanes_t eml_w; \
    eml_lanes_t eml_product; \
    __asm__ volatile("vldrb.s16 %q2, [%6, %7]\n vldrb.s16 %q3, [%5], #8\n" \
                     "vmullb.s16 %q4, %q2, %q3\n vadd.i32 %q0, %q0, %q4\n" \
                     "vmullt.s16 %q4, %q2, %q3\n vadd.i32 %q1, %q1, %q4" \
                     : "+w"(even), "+w"(odd), "=&w"(eml_x), "=&w"(eml_w), "=&w"(eml_product), "+l"(weights) \
                     : "l"(inputs), "i"(offset) : "memory"); \
} while (0)
