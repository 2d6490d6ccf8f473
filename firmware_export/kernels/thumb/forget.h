/* The array stays in memory here, so that the compiler does not copy code to keep it in registers. */
#define EML_FORGET(array) __asm__ volatile("" : "+m"(array) : : "memory")
