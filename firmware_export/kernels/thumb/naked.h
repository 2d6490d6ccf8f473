/* A function that is all assembly. It saves its own registers, so it builds alike at every level of optimization.
 * Define EML_KEEP_R9 if r9 must hold its value at all times, as with -ffixed-r9: such functions are then C. */
#if !defined(EML_KEEP_R9) && (defined(__ARM_RWPI) || (defined(__PIC__) && !defined(__linux__)))
#define EML_KEEP_R9 /* position-independent firmware finds its data through r9 */
#endif
/* A compiler must add no code to it, since that would overwrite the arguments or a frame that is not there. */
#if defined(__clang__)
#define EML_UNTOUCHED no_stack_protector, no_profile_instrument_function
#else
#define EML_UNTOUCHED optimize("no-stack-protector"), no_profile_instrument_function
#endif
#define EML_NAKED static __attribute__((naked, noinline, no_instrument_function, EML_UNTOUCHED))
#define EML_CLOBBERS : : : "r0", "r1", "r2", "r3", "r12", "cc", "memory"
#define EML_UNNAMED __attribute__((unused))
