#include "lanes.h"

/* Stores the low bytes of 4 words at a pointer, which moves past them. */
#define EML_PUT_FOUR(pointer, lanes) __asm__ volatile("vstrb.32 %q1, [%0], #4" : "+l"(pointer) : "w"(lanes) : "memory")
