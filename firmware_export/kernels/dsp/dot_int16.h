#include "pair.h"
#include "smlad.h"

/* sum + four weights times two pairs of inputs. */
EML_INLINE int32_t eml_dot_int16(int32_t sum, const int16_t *weights, int32_t first, int32_t second)
{
    return eml_smlad(eml_smlad(sum, eml_pair(weights), first), eml_pair(&weights[2]), second);
}
