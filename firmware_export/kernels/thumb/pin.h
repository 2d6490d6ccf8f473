/* x is computed here, as written: rearranged, it would take more registers. */
#define EML_PIN(x) __asm__("" : "+r"(x))
