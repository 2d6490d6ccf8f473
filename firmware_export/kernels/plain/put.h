/* Stores a complex number, and returns where the next one lies. */
EML_INLINE int32_t *eml_put(int32_t *at, int32_t re, int32_t im)
{
    at[0] = re;
    at[1] = im;
    return &at[2];
}
