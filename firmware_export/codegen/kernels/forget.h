/* The array stays in memory here, so that the compiler does not copy code to keep it in registers. */
#if defined(EML_GNU) && defined(__thumb__)
#define EML_FORGET(array) __asm__ volatile("" : "+m"(array) : : "memory")
#else
#define EML_FORGET(array) (void)(array)
#endif
