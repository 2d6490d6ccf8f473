#include "pair.h"
#include "pin.h"

/* Copies `count` bytes to the start of a line, from `by` bytes further on. */
EML_STAGE void eml_move_down(void *line, int by, int count)
{
    uint8_t *to = (uint8_t *)line;
    const uint8_t *const end = &to[count & ~3];
    while (to != end) {
        int32_t word = eml_pair(&to[by]);
        EML_PIN(word);
        __builtin_memcpy(to, &word, 4);
        to = &to[4];
    }
    for (int i = 0; i < (count & 3); i++) {
        EML_ONE_BY_ONE(uint8_t, to)[i] = to[by + i];
    }
}
