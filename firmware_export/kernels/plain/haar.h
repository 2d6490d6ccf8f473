#include "add_distance.h"

/* One Haar level: leaves each pair's sum at the front of x, and returns the sum of the pairs' distances. */
static int32_t eml_haar(int32_t *x, int pairs)
{
    const int32_t *from = x;
    int32_t *to = x;
    const int32_t *const end = &x[pairs];
    int32_t band = 0;
    do {
        const int32_t a = from[0];
        const int32_t b = from[1];
        from = &from[2];
        *to = a + b;
        to++;
        band = eml_add_distance(band, a, b);
    } while (to != end);
    return band;
}
