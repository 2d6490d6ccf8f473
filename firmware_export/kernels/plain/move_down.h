/* Copies `count` bytes to the start of a line, from `by` bytes further on. */
EML_STAGE void eml_move_down(void *line, int by, int count)
{
    uint8_t *to = (uint8_t *)line;
    const uint8_t *from = &to[by];
    const uint8_t *const end = &to[count & ~3];
    while (to != end) {
        EML_ONE_BY_ONE(uint8_t, to)[0] = from[0];
        EML_ONE_BY_ONE(uint8_t, to)[1] = from[1];
        EML_ONE_BY_ONE(uint8_t, to)[2] = from[2];
        EML_ONE_BY_ONE(uint8_t, to)[3] = from[3];
        to = &to[4];
        from = &from[4];
    }
    for (int i = 0; i < (count & 3); i++) {
        EML_ONE_BY_ONE(uint8_t, to)[i] = from[i];
    }
}
