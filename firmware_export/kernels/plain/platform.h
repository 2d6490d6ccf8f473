/* Rounding needs >> to keep the sign, as every compiler for these chips does. */
typedef char eml_shift_keeps_the_sign[((-1 >> 1) == -1) ? 1 : -1];

/* Define EML_PLAIN_C to build with no assembly, builtin, attribute or volatile cast. The answers stay the same. */
#if defined(__GNUC__) && !defined(EML_PLAIN_C)
#define EML_GNU
#define EML_STAGE static __attribute__((noinline)) /* so that stages share their stack and show in a profile */
#define EML_INLINE static inline __attribute__((unused))
#else
#define EML_STAGE static
#define EML_INLINE static inline
#endif

/* Keeps a compiler from turning a loop that copies or fills into a call of libc. */
#if defined(EML_PLAIN_C)
#define EML_ONE_BY_ONE(type, array) (array)
#else
#define EML_ONE_BY_ONE(type, array) ((volatile type *)(array))
#endif

/* No read or write of memory is moved across this, which matters where an interrupt shares that memory. */
#if defined(EML_BARRIER)
/* The build has given its own. */
#elif defined(EML_GNU)
#define EML_BARRIER() __asm__ volatile("" : : : "memory")
#elif !defined(EML_PLAIN_C)
static void eml_nothing(void) {}
static void (*const volatile eml_unknown_function)(void) = eml_nothing; /* for all a compiler knows, it writes anywhere */
#define EML_BARRIER() eml_unknown_function()
#else
#define EML_BARRIER() (void)0
#endif

/* Tables are EML_ROM, and are read only through these macros. The few that kernels read by pointer are EML_LOW_ROM. */
#define EML_READ(table, at) EML_READ_IN(table, (table)[(at)])
