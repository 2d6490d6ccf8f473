#include "abs.h"

/* band + |a - b|. */
EML_INLINE int32_t eml_add_distance(int32_t band, int32_t a, int32_t b)
{
    return band + eml_abs(a - b);
}
