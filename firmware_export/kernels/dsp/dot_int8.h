#include "pair.h"
#include "smlad.h"

/* sum + four weights, stored in the order 0, 2, 1, 3, times two pairs of inputs. */
EML_INLINE int32_t eml_dot_int8(int32_t sum, const int8_t *weights, int32_t first, int32_t second)
{
    const int32_t four = eml_pair(weights);
    int32_t even;
    int32_t odd;
    __asm__("sxtb16 %0, %1" : "=r"(even) : "r"(four));
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(odd) : "r"(four));
    return eml_smlad(eml_smlad(sum, even, first), odd, second);
}
