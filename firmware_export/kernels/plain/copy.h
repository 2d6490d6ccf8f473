/* Copies bytes between places that do not overlap. There is at least one. */
EML_INLINE void eml_copy(int8_t *to, const int8_t *from, int count)
{
    int left = count;
    while (left > 0) {
        left--;
        EML_ONE_BY_ONE(int8_t, to)[left] = from[left];
    }
}
