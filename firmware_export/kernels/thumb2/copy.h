#include "pair.h"
#include "pin.h"

/* Copies bytes between places that do not overlap. There is at least one. */
EML_INLINE void eml_copy(int8_t *to, const int8_t *from, int count)
{
    int left = count;
    for (int at = count & 3; at < count; at += 4) {
        int32_t word = eml_pair(&from[at]);
        EML_PIN(word);
        __builtin_memcpy(&to[at], &word, 4);
    }
    left &= 3;
    while (left > 0) {
        left--;
        EML_ONE_BY_ONE(int8_t, to)[left] = from[left];
    }
}
