/* x is computed here, as written: rearranged, it would take more registers. */
#if defined(EML_GNU) && defined(__thumb__)
#define EML_PIN(x) __asm__("" : "+r"(x))
#else
#define EML_PIN(x) (void)(x)
#endif
