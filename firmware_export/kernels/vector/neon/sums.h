#include <arm_neon.h>

#define EML_PRIMITIVE EML_INLINE __attribute__((always_inline))

/* Two registers make a vector, since most instructions that widen or narrow come in pairs. */
typedef struct {
    int32x4_t low, high;
} eml_sums_t;

EML_PRIMITIVE eml_sums_t eml_sums(const int32_t *from)
{
    return (eml_sums_t){vld1q_s32(from), vld1q_s32(&from[4])};
}
