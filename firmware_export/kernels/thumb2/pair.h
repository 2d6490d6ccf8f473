/* Four bytes at any address, as one word. */
EML_INLINE int32_t eml_pair(const void *at)
{
    int32_t word;
    __builtin_memcpy(&word, at, 4);
    return word;
}
