EML_INLINE int32_t eml_min(int32_t a, int32_t b)
{
    return (a < b) ? a : b;
}
