/* One of Helium's vectors: 4 words, 8 halfwords or 16 bytes. Its kernels need no arm_mve.h. */
typedef int32_t eml_lanes_t __attribute__((vector_size(16)));
#define EML_LANES static inline __attribute__((always_inline, unused))
#if !defined(__clang__)
#define EML_PREDICATE "p0"
#else
#define EML_PREDICATE "cc" /* clang cannot name the predicate, but a stage with these kernels has no loop to vectorise */
#endif
